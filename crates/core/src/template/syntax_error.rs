//! The errors of parsing a template.

use crate::value::suggestion::UnknownName;

/// A template or an expression that cannot be parsed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("unexpected `{0}` in an expression")]
    UnexpectedCharacter(char),
    #[error("a string has no closing {quote}")]
    UnclosedString { quote: char },
    #[error("`{{{{` has no closing `}}}}`")]
    UnclosedExpression,
    #[error("write this expression without `{{{{ }}}}`")]
    UnexpectedOpeningBraces,
    #[error("unexpected `}}}}`")]
    UnexpectedClosingBraces,
    #[error("write `for` as \"line in payload.lines\"")]
    InvalidLoopHeader,
    #[error("an expression may have at most {max_tokens} tokens")]
    TooManyTokens { max_tokens: usize },
    #[error("`{digits}` is not a number")]
    InvalidNumber { digits: String },
    #[error("expected {expected}, found `{found}`")]
    UnexpectedToken { expected: String, found: String },
    #[error("expected {expected}, found a string")]
    UnexpectedString { expected: String },
    #[error("expected {expected} before the expression ends")]
    UnexpectedEnd { expected: String },
    #[error(transparent)]
    UnknownFilter(#[from] UnknownName),
    #[error("`{filter}` takes {expected} argument(s), not {actual}")]
    ArgumentCount { filter: String, expected: usize, actual: usize },
}

#[cfg(test)]
mod tests {
    use crate::template::Template;

    #[test]
    fn messages_show_literal_braces() {
        let get_message =
            |test| Template::parse_conditional(test, Template::default()).unwrap_err().to_string();
        assert_eq!(get_message("{{ a }}"), "write this expression without `{{ }}`");
        assert_eq!(get_message("a }}"), "unexpected `}}`");
        assert_eq!(Template::parse("{{ a").unwrap_err().to_string(), "`{{` has no closing `}}`");
    }
}

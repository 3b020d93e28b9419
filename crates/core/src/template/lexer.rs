//! Splits an expression into tokens.

use super::SyntaxError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Name(&'a str),
    Number(&'a str),
    Text(String),
    Symbol(&'static str),
}

/// A symbol precedes any shorter symbol that is its prefix.
const SYMBOLS: [&str; 18] =
    ["==", "!=", "<=", ">=", "<", ">", "+", "-", "*", "/", "~", "|", ".", ",", "(", ")", "[", "]"];

/// Returns the tokens before the first `}}`, and the text after that delimiter if it is present.
pub fn tokenize(mut text: &str) -> Result<(Vec<Token<'_>>, Option<&str>), SyntaxError> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let Some(first) = text.chars().next() else {
            return Ok((tokens, None));
        };
        if let Some(rest) = text.strip_prefix("}}") {
            return Ok((tokens, Some(rest)));
        }
        let (token, length) = if first.is_ascii_digit() {
            let length = get_number_length(text);
            (Token::Number(&text[..length]), length)
        } else if first.is_alphabetic() || first == '_' {
            let length = get_prefix_length(text, |c| c.is_alphanumeric() || c == '_');
            (Token::Name(&text[..length]), length)
        } else if first == '"' || first == '\'' {
            lex_string(text, first)?
        } else {
            let symbol = SYMBOLS.into_iter().find(|symbol| text.starts_with(symbol));
            let symbol = symbol.ok_or(SyntaxError::UnexpectedCharacter(first))?;
            (Token::Symbol(symbol), symbol.len())
        };
        tokens.push(token);
        text = &text[length..];
    }
}

fn get_prefix_length(text: &str, predicate: impl Fn(char) -> bool) -> usize {
    text.find(|c| !predicate(c)).unwrap_or(text.len())
}

fn get_number_length(text: &str) -> usize {
    let integer_length = get_prefix_length(text, |c| c.is_ascii_digit());
    match text[integer_length..]
        .strip_prefix('.')
        .map(|rest| get_prefix_length(rest, |c| c.is_ascii_digit()))
    {
        Some(fraction_length @ 1..) => integer_length + 1 + fraction_length,
        _ => integer_length,
    }
}

fn lex_string(text: &str, quote: char) -> Result<(Token<'static>, usize), SyntaxError> {
    let mut value = String::new();
    let mut chars = text.char_indices().skip(1);
    while let Some((index, c)) = chars.next() {
        match c {
            '\\' => value.extend(chars.next().map(|(_, c)| if c == 'n' { '\n' } else { c })),
            c if c == quote => return Ok((Token::Text(value), index + 1)),
            c => value.push(c),
        }
    }
    Err(SyntaxError::UnclosedString { quote })
}

//! A parser for GraphQL selection sets. It has no schema, and skips directives.

use std::{collections::HashMap, iter::Peekable, vec::IntoIter};

use serde_json::Value;

pub const MAX_DEPTH: usize = 64;

#[derive(Default)]
pub struct Document<'a> {
    pub operation: Vec<Selection<'a>>,
    /// Each definition is a `Selection::InlineFragment`.
    pub fragments: HashMap<&'a str, Selection<'a>>,
}

pub enum Selection<'a> {
    Field(Field<'a>),
    FragmentSpread(&'a str),
    InlineFragment { type_name: Option<&'a str>, selections: Vec<Selection<'a>> },
}

pub struct Field<'a> {
    /// The alias, or else the name.
    pub response_key: &'a str,
    pub name: &'a str,
    argument_tokens: Vec<&'a str>,
    pub selections: Vec<Selection<'a>>,
}

impl Field<'_> {
    /// The value of a scalar argument, or null.
    pub fn get_argument(&self, name: &str, variables: &Value) -> Value {
        let tokens = self
            .argument_tokens
            .array_windows()
            .find(|[key, colon, _]| (*key, *colon) == (name, ":"));
        let Some([_, _, token]) = tokens else { return Value::Null };
        match token.strip_prefix('$') {
            Some(variable) => variables[variable].clone(),
            None => serde_json::from_str(token).unwrap_or_else(|_| (*token).into()),
        }
    }
}

/// `None` if `query` has a syntax error.
pub fn parse_document(query: &str) -> Option<Document<'_>> {
    let mut parser = Parser(split_tokens(query)?.into_iter().peekable());
    let mut document = Document::default();
    while parser.0.peek().is_some() {
        if parser.accept_token("fragment") {
            document.fragments.insert(parser.0.next()?, parser.parse_fragment(0)?);
        } else {
            // The operation's type and name.
            while parser.0.next_if(|token| !["(", "{"].contains(token)).is_some() {}
            parser.parse_arguments()?;
            document.operation = parser.parse_selections(0)?;
        }
    }
    Some(document)
}

fn split_tokens(query: &str) -> Option<Vec<&str>> {
    let is_word = |character: char| character.is_alphanumeric() || "_$@".contains(character);
    let mut tokens = Vec::new();
    let mut remaining_input = query;
    while let Some(first) = remaining_input.chars().next() {
        let length = match first {
            '#' => remaining_input.find('\n').unwrap_or(remaining_input.len()),
            '.' if remaining_input.starts_with("...") => 3,
            '"' => {
                let mut strings =
                    serde_json::Deserializer::from_str(remaining_input).into_iter::<String>();
                strings.next()?.ok()?;
                strings.byte_offset()
            }
            _ if is_word(first) => remaining_input
                .find(|character| !is_word(character))
                .unwrap_or(remaining_input.len()),
            _ => first.len_utf8(),
        };
        if !first.is_whitespace() && !"#,".contains(first) {
            tokens.push(&remaining_input[..length]);
        }
        remaining_input = &remaining_input[length..];
    }
    Some(tokens)
}

struct Parser<'a>(Peekable<IntoIter<&'a str>>);

impl<'a> Parser<'a> {
    fn accept_token(&mut self, token: &str) -> bool {
        self.0.next_if_eq(&token).is_some()
    }

    fn parse_arguments(&mut self) -> Option<Vec<&'a str>> {
        let mut tokens = Vec::new();
        if self.accept_token("(") {
            while !self.accept_token(")") {
                tokens.push(self.0.next()?);
            }
        }
        Some(tokens)
    }

    fn parse_fragment(&mut self, depth: usize) -> Option<Selection<'a>> {
        let type_name = if self.accept_token("on") { self.0.next() } else { None };
        Some(Selection::InlineFragment { type_name, selections: self.parse_selections(depth)? })
    }

    /// Empty if no selection set follows.
    fn parse_selections(&mut self, depth: usize) -> Option<Vec<Selection<'a>>> {
        while self.0.next_if(|token| token.starts_with('@')).is_some() {
            self.parse_arguments()?;
        }
        let mut selections = Vec::new();
        if self.accept_token("{") {
            while !self.accept_token("}") {
                selections.push(self.parse_selection(depth + 1)?);
            }
        }
        Some(selections)
    }

    fn parse_selection(&mut self, depth: usize) -> Option<Selection<'a>> {
        if depth > MAX_DEPTH {
            return None;
        }
        if self.accept_token("...") {
            return match self.0.next_if(|token| !["on", "{"].contains(token)) {
                Some(name) => Some(Selection::FragmentSpread(name)),
                None => self.parse_fragment(depth),
            };
        }
        let response_key = self.0.next()?;
        Some(Selection::Field(Field {
            response_key,
            name: if self.accept_token(":") { self.0.next()? } else { response_key },
            argument_tokens: self.parse_arguments()?,
            selections: self.parse_selections(depth)?,
        }))
    }
}

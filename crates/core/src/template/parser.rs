//! Builds expression trees from tokens.

use std::collections::VecDeque;

use serde_json::Value;

use super::{
    SyntaxError, TextSegment,
    filters::Filter,
    lexer::{self, Token},
};
use crate::value::decimal;

/// Bounds the depth of an expression tree, and therefore of every recursion over it.
const MAX_TOKENS: usize = 400;

/// The binary operators, from lowest to highest precedence.
const PRECEDENCE_LEVELS: [&[&str]; 6] =
    [&["or"], &["and"], &["==", "!=", "<=", ">=", "<", ">"], &["~"], &["+", "-"], &["*", "/"]];
/// `not` has lower precedence than a comparison and higher precedence than `and`.
const NOT_LEVEL: usize = 2;

#[derive(Clone, Debug)]
pub enum Expr {
    Literal(Value),
    Variable(String),
    Field(Box<Expr>, String),
    Index(Box<Expr>, Box<Expr>),
    Filter(Box<Expr>, Filter, Vec<Expr>),
    Not(Box<Expr>),
    Binary(Box<Expr>, &'static str, Box<Expr>),
    Conditional { test: Box<Expr>, then: Box<Expr>, otherwise: Box<Expr> },
}

impl Expr {
    /// Returns the path, such as `payload.lines[0].price`, if the expression is only a field
    /// access.
    pub fn to_path(&self) -> Option<String> {
        match self {
            Self::Variable(name) => Some(name.clone()),
            Self::Field(operand, name) => Some(format!("{}.{name}", operand.to_path()?)),
            Self::Index(operand, index) => match index.as_ref() {
                Self::Literal(index) => Some(format!("{}[{index}]", operand.to_path()?)),
                index => Some(format!("{}[{}]", operand.to_path()?, index.to_path()?)),
            },
            _ => None,
        }
    }
}

pub fn parse_segments(mut text: &str) -> Result<Vec<TextSegment>, SyntaxError> {
    let mut segments = Vec::new();
    while let Some((literal, expression_text)) = text.split_once("{{") {
        if !literal.is_empty() {
            segments.push(TextSegment::Literal(literal.into()));
        }
        let (tokens, rest) = lexer::tokenize(expression_text)?;
        text = rest.ok_or(SyntaxError::UnclosedExpression)?;
        segments.push(TextSegment::Expression(Parser::parse_tokens(tokens)?));
    }
    if !text.is_empty() {
        segments.push(TextSegment::Literal(text.into()));
    }
    Ok(segments)
}

pub fn parse_expression(text: &str) -> Result<Expr, SyntaxError> {
    if text.contains("{{") {
        return Err(SyntaxError::UnexpectedOpeningBraces);
    }
    match lexer::tokenize(text)? {
        (tokens, None) => Parser::parse_tokens(tokens),
        (_, Some(_)) => Err(SyntaxError::UnexpectedClosingBraces),
    }
}

pub fn parse_loop_header(text: &str) -> Result<(String, Expr), SyntaxError> {
    let (name, list) = text.split_once(" in ").ok_or(SyntaxError::InvalidLoopHeader)?;
    match parse_expression(name) {
        Ok(Expr::Variable(name)) => Ok((name, parse_expression(list)?)),
        _ => Err(SyntaxError::InvalidLoopHeader),
    }
}

struct Parser<'a>(VecDeque<Token<'a>>);

impl<'a> Parser<'a> {
    fn parse_tokens(tokens: Vec<Token<'a>>) -> Result<Expr, SyntaxError> {
        if tokens.len() > MAX_TOKENS {
            return Err(SyntaxError::TooManyTokens { max_tokens: MAX_TOKENS });
        }
        let mut parser = Self(tokens.into());
        let expr = parser.parse_conditional()?;
        if parser.0.is_empty() {
            Ok(expr)
        } else {
            parser.fail_expected("the end of the expression")
        }
    }

    fn parse_conditional(&mut self) -> Result<Expr, SyntaxError> {
        let then = self.parse_binary(0)?;
        if !self.consume_token("if") {
            return Ok(then);
        }
        let test = self.parse_binary(0)?.into();
        self.expect_token("else")?;
        Ok(Expr::Conditional {
            test,
            then: then.into(),
            otherwise: self.parse_conditional()?.into(),
        })
    }

    fn parse_binary(&mut self, level: usize) -> Result<Expr, SyntaxError> {
        let Some(operators) = PRECEDENCE_LEVELS.get(level) else {
            return self.parse_filters();
        };
        if level == NOT_LEVEL && self.consume_token("not") {
            return Ok(Expr::Not(self.parse_binary(level)?.into()));
        }
        let mut left = self.parse_binary(level + 1)?;
        while let Some(operator) = operators.iter().find(|operator| self.consume_token(operator)) {
            left = Expr::Binary(left.into(), operator, self.parse_binary(level + 1)?.into());
        }
        Ok(left)
    }

    fn parse_filters(&mut self) -> Result<Expr, SyntaxError> {
        let mut expr = self.parse_unary()?;
        while self.consume_token("|") {
            let name = self.parse_name()?;
            let arguments =
                if self.consume_token("(") { self.parse_arguments()? } else { Vec::new() };
            expr = Expr::Filter(expr.into(), Filter::from_name(name, arguments.len())?, arguments);
        }
        Ok(expr)
    }

    fn parse_unary(&mut self) -> Result<Expr, SyntaxError> {
        if self.consume_token("-") {
            return Ok(Expr::Binary(
                Expr::Literal(0.into()).into(),
                "-",
                self.parse_unary()?.into(),
            ));
        }
        let mut expr = self.parse_atom()?;
        loop {
            if self.consume_token(".") {
                expr = Expr::Field(expr.into(), self.parse_name()?.into());
            } else if self.consume_token("[") {
                expr = match self.parse_conditional()? {
                    Expr::Literal(Value::String(key)) => Expr::Field(expr.into(), key),
                    index => Expr::Index(expr.into(), index.into()),
                };
                self.expect_token("]")?;
            } else {
                return Ok(expr);
            }
        }
    }

    fn parse_atom(&mut self) -> Result<Expr, SyntaxError> {
        if self.consume_token("(") {
            let inner = self.parse_conditional()?;
            return self.expect_token(")").map(|()| inner);
        }
        let expr = match self.0.front() {
            Some(Token::Name("true")) => Expr::Literal(true.into()),
            Some(Token::Name("false")) => Expr::Literal(false.into()),
            Some(Token::Name("null")) => Expr::Literal(Value::Null),
            Some(Token::Name(name)) => Expr::Variable((*name).into()),
            Some(Token::Text(text)) => Expr::Literal(text.as_str().into()),
            Some(Token::Number(digits)) => {
                let number = decimal::parse(digits)
                    .ok_or_else(|| SyntaxError::InvalidNumber { digits: (*digits).into() })?;
                Expr::Literal(decimal::to_json(&number))
            }
            _ => return self.fail_expected("a value"),
        };
        self.0.pop_front();
        Ok(expr)
    }

    fn parse_arguments(&mut self) -> Result<Vec<Expr>, SyntaxError> {
        let mut arguments = Vec::new();
        while !self.consume_token(")") {
            if !arguments.is_empty() {
                self.expect_token(",")?;
            }
            arguments.push(self.parse_conditional()?);
        }
        Ok(arguments)
    }

    fn parse_name(&mut self) -> Result<&'a str, SyntaxError> {
        let Some(&Token::Name(name)) = self.0.front() else {
            return self.fail_expected("a name");
        };
        self.0.pop_front();
        Ok(name)
    }

    fn consume_token(&mut self, expected: &str) -> bool {
        let is_expected = |token: &mut Token| matches!(*token, Token::Name(text) | Token::Symbol(text) if text == expected);
        self.0.pop_front_if(is_expected).is_some()
    }

    fn expect_token(&mut self, expected: &str) -> Result<(), SyntaxError> {
        if self.consume_token(expected) {
            Ok(())
        } else {
            self.fail_expected(&format!("`{expected}`"))
        }
    }

    fn fail_expected<T>(&self, expected: &str) -> Result<T, SyntaxError> {
        let expected = expected.into();
        Err(match self.0.front() {
            Some(Token::Name(text) | Token::Number(text) | Token::Symbol(text)) => {
                SyntaxError::UnexpectedToken { expected, found: (*text).into() }
            }
            Some(Token::Text(_)) => SyntaxError::UnexpectedString { expected },
            None => SyntaxError::UnexpectedEnd { expected },
        })
    }
}

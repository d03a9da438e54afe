//! Puts values in the places of `$1` and `?`. They go in as tokens, so no value can be taken for SQL.

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use serde::{Deserialize, Serialize};
use tarn_table::{Error, Result};

use super::{Statement, is_blank};
use crate::cell_text;

/// A value as text, with the type that it is to have.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Parameter {
    Null,
    Boolean(bool),
    /// An integer or a decimal.
    Exact(String),
    Float(String),
    Text(String),
    /// In hex.
    Bytes(String),
    Date(String),
    Time(String),
    Timestamp(String),
    /// A timestamp with an offset.
    Instant(String),
    Array(Vec<Parameter>),
}

impl Parameter {
    pub fn from_arrow(array: &dyn Array, row: usize) -> Result<Self> {
        let Some(text) = cell_text(array, row)? else { return Ok(Self::Null) };
        let of = match array.data_type() {
            DataType::Dictionary(_, values) => values,
            other => other,
        };
        Ok(match of {
            DataType::Boolean => Self::Boolean(text == "true"),
            _ if of.is_floating() => Self::Float(text),
            _ if of.is_numeric() => Self::Exact(text),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Self::Text(text),
            DataType::Binary
            | DataType::LargeBinary
            | DataType::BinaryView
            | DataType::FixedSizeBinary(_) => Self::Bytes(text),
            DataType::Date32 => Self::Date(text),
            DataType::Time32(_) | DataType::Time64(_) => Self::Time(text),
            DataType::Timestamp(_, None) => Self::Timestamp(text),
            DataType::Timestamp(_, Some(_)) => Self::Instant(text),
            _ if let Some(lists) = array.as_list_opt::<i32>() => {
                let items = lists.value(row);
                Self::Array(
                    (0..items.len()).map(|item| Self::from_arrow(&items, item)).collect::<Result<_>>()?,
                )
            }
            other => return Err(Error::unsupported(format!("a parameter cannot be of type {other}"))),
        })
    }

    /// The items of PostgreSQL's text for an array, `{a,"b c",NULL}`, in one dimension.
    pub fn array_items(text: &str) -> Option<Vec<Option<String>>> {
        let mut chars = text.trim().strip_prefix('{')?.strip_suffix('}')?.chars().peekable();
        let mut items = Vec::new();
        while chars.peek().is_some() {
            let (mut item, mut is_inside, mut was_quoted) = (String::new(), false, false);
            while let Some(c) = chars.next() {
                match c {
                    '\\' => item.push(chars.next()?),
                    '"' => (is_inside, was_quoted) = (!is_inside, true),
                    ',' if !is_inside => break,
                    '{' if !is_inside => return None,
                    ' ' if !is_inside && (item.is_empty() || was_quoted) => {}
                    c => item.push(c),
                }
            }
            items.push((was_quoted || !item.eq_ignore_ascii_case("null")).then_some(item));
        }
        Some(items)
    }

    fn tokens(&self) -> Result<Vec<Token>> {
        let (word, string) = (Token::make_keyword, |text: &str| Token::SingleQuotedString(text.into()));
        let cast = |text: &str, to: &str| {
            [word("CAST"), Token::LParen, string(text), word("AS"), word(to), Token::RParen].to_vec()
        };
        Ok(match self {
            Self::Null => vec![word("NULL")],
            Self::Boolean(flag) => vec![word(if *flag { "TRUE" } else { "FALSE" })],
            Self::Exact(text) => {
                number(&crate::query::without_exponent(text).unwrap_or_else(|| text.clone()))?
            }
            Self::Float(text) => match text.trim().parse::<f64>() {
                Ok(value) if value.is_finite() => number(&format!("{value:e}"))?,
                Ok(value) => cast(&value.to_string(), "DOUBLE"),
                Err(_) => return Err(not_a_number(text)),
            },
            Self::Text(text) => vec![string(text)],
            Self::Bytes(hex) if hex.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
                vec![Token::HexStringLiteral(hex.clone())]
            }
            Self::Bytes(_) => return Err(Error::invalid("bytes must be given in hex")),
            Self::Date(text) => vec![word("DATE"), string(text)],
            Self::Time(text) => cast(text, "TIME"),
            Self::Timestamp(text) => vec![word("TIMESTAMP"), string(text)],
            Self::Instant(text) => cast(text, "TIMESTAMP_LTZ"),
            Self::Array(items) => {
                let items = items.iter().map(Self::tokens).collect::<Result<Vec<_>>>()?.join(&Token::Comma);
                [vec![word("ARRAY"), Token::LBracket], items, vec![Token::RBracket]].concat()
            }
        })
    }
}

fn not_a_number(text: &str) -> Error {
    Error::invalid(format!("'{}' is not a number", text.escape_debug()))
}

fn number(text: &str) -> Result<Vec<Token>> {
    let digits = text.trim().strip_prefix(['-', '+']).unwrap_or(text.trim());
    if !digits.starts_with(|c: char| c.is_ascii_digit() || c == '.') || digits.parse::<f64>().is_err() {
        return Err(not_a_number(text));
    }
    let sign = text.trim().starts_with('-').then_some(Token::Minus);
    Ok(sign.into_iter().chain([Token::Number(digits.into(), false)]).collect())
}

impl Statement {
    /// For each token, the position of the parameter that it stands for.
    fn places(&self) -> impl Iterator<Item = Option<usize>> {
        let mut unnumbered = 0..;
        self.tokens.iter().map(move |token| match &token.token {
            Token::Question => unnumbered.next(),
            Token::Placeholder(name) if name == "?" => unnumbered.next(),
            Token::Placeholder(name) => {
                usize::from(name.strip_prefix('$')?.parse::<u16>().ok()?).checked_sub(1)
            }
            _ => None,
        })
    }

    pub fn parameter_count(&self) -> usize {
        self.places().flatten().max().map_or(0, |last| last + 1)
    }

    /// The statement with `values` in the places of `$1`, `$2` and so on, or of each `?`.
    pub fn bind(&self, values: &[Parameter]) -> Result<Self> {
        let mut tokens: Vec<TokenWithSpan> = Vec::with_capacity(self.tokens.len());
        for (position, (token, place)) in self.tokens.iter().zip(self.places()).enumerate() {
            let Some(place) = place else {
                tokens.push(token.clone());
                continue;
            };
            let value = values.get(place).ok_or_else(|| {
                Error::invalid(format!(
                    "the statement has {} parameters, but {} values",
                    self.parameter_count(),
                    values.len()
                ))
            })?;
            // Drivers send what they know no type for as text.
            let follows = |words: &[&str]| {
                let before = tokens.iter().rev().filter(|token| !is_blank(token));
                before
                    .zip(words.iter().rev())
                    .all(|(token, word)| token.token.to_string().eq_ignore_ascii_case(word))
            };
            let literal = match value {
                Parameter::Text(text) if position > 0 && (follows(&["LIMIT"]) || follows(&["OFFSET"])) => {
                    number(text)
                }
                Parameter::Text(text)
                    if (follows(&["ANY", "("]) || follows(&["ALL", "("]))
                        && let Some(items) = Parameter::array_items(text) =>
                {
                    Parameter::Array(
                        items.into_iter().map(|item| item.map_or(Parameter::Null, Parameter::Text)).collect(),
                    )
                    .tokens()
                }
                value => value.tokens(),
            };
            let mut literal = literal.map_err(|error| error.within(format!("parameter {}", place + 1)))?;
            // A cast binds more tightly than a minus.
            if literal.len() > 1
                && self.tokens.get(position + 1).is_some_and(|next| next.token == Token::DoubleColon)
            {
                literal = [vec![Token::LParen], literal, vec![Token::RParen]].concat();
            }
            tokens.extend(literal.into_iter().map(|literal| TokenWithSpan::new(literal, token.span)));
        }
        Ok(Self { tokens })
    }
}

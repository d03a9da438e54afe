//! Recognises `SELECT columns FROM table WHERE column = constant AND ...`, with nothing else in it.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

use super::Name;
use super::cursor::Cursor;

/// Unquoted, these mean something else even if a column has their name.
const NOT_COLUMNS: &str = "ALL|DISTINCT|NOT|NULL|TRUE|FALSE|USER|SESSION_USER|LOCALTIME|LOCALTIMESTAMP|\
    CURRENT_CATALOG|CURRENT_DATE|CURRENT_TIME|CURRENT_TIMESTAMP|CURRENT_USER";
/// A longer query is not worth copying to find out.
const MAX_TOKENS: usize = 2000;

pub(crate) struct PointQuery {
    /// `None` for `*`.
    pub(crate) columns: Option<Vec<String>>,
    pub(crate) table: Name,
    pub(crate) equal: Vec<(String, Constant)>,
}

pub(crate) enum Constant {
    Integer(i64),
    Text(String),
    Date(String),
}

pub(crate) fn recognise(tokens: &[TokenWithSpan]) -> Option<PointQuery> {
    let may_be_hint = |token: &Token| matches!(token, Token::Whitespace(Whitespace::MultiLineComment(_)));
    if tokens.len() > MAX_TOKENS || tokens.iter().any(|token| may_be_hint(&token.token)) {
        return None;
    }
    let cursor = &mut Cursor::new(tokens.to_vec());
    cursor.take_words("SELECT").then_some(())?;
    let columns = if cursor.take(Token::Mul) {
        None
    } else {
        Some(repeated(cursor, column, |cursor| cursor.take(Token::Comma))?)
    };
    cursor.take_words("FROM").then_some(())?;
    let table = cursor.name().ok()?;
    cursor.take_words("WHERE").then_some(())?;
    let equal = repeated(cursor, equality, |cursor| cursor.take_words("AND"))?;
    cursor.end().ok().map(|()| PointQuery { columns, table, equal })
}

fn repeated<T>(
    cursor: &mut Cursor,
    item: fn(&mut Cursor) -> Option<T>,
    continues: fn(&mut Cursor) -> bool,
) -> Option<Vec<T>> {
    let mut items = vec![item(cursor)?];
    while continues(cursor) {
        items.push(item(cursor)?);
    }
    Some(items)
}

fn column(cursor: &mut Cursor) -> Option<String> {
    if cursor.is_word(0, NOT_COLUMNS) { None } else { cursor.identifier().ok() }
}

fn equality(cursor: &mut Cursor) -> Option<(String, Constant)> {
    let column = column(cursor).filter(|_| cursor.take(Token::Eq))?;
    let value = match cursor.peek(0).clone() {
        Token::SingleQuotedString(_) => Constant::Text(cursor.string().ok()?),
        Token::Minus | Token::Number(..) => Constant::Integer(cursor.literal().ok()??.parse().ok()?),
        _ if cursor.take_words("DATE") && matches!(cursor.peek(0), Token::SingleQuotedString(_)) => {
            Constant::Date(cursor.string().ok()?)
        }
        _ => return None,
    };
    Some((column, value))
}

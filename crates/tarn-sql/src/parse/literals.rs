//! Recognises `VALUES` that holds nothing but constants. Planning such rows would take longer than storing them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_table::TypeKind;

use super::Query;
use super::cursor::Cursor;

struct Literal {
    text: String,
    is_number: bool,
}

impl Query {
    /// The rows as the planner would give them for columns of these types. Whatever is wrong, or not plain, is
    /// left to the planner.
    pub(crate) fn as_literal_rows(&self, columns: &[TypeKind]) -> Option<RecordBatch> {
        let cursor = &mut Cursor::new(self.is_plain_values().then(|| self.0.clone())?);
        cursor.take_words("VALUES").then_some(())?;
        let mut rows: Vec<Vec<Option<Literal>>> = Vec::new();
        while rows.is_empty() || cursor.take(Token::Comma) {
            rows.push(cursor.list(literal).ok().filter(|row| row.len() == columns.len())?);
        }
        cursor.end().ok()?;
        let column = |(position, kind): (usize, &TypeKind)| {
            Some(("", array(&Vec::from_iter(rows.iter().map(|row| row[position].as_ref())), kind)?))
        };
        RecordBatch::try_from_iter(columns.iter().enumerate().map(column).collect::<Option<Vec<_>>>()?).ok()
    }
}

fn literal(cursor: &mut Cursor) -> tarn_table::Result<Option<Literal>> {
    let is_number = matches!(cursor.peek(0), Token::Number(..) | Token::Minus);
    let is_name = |token: &Token| matches!(token, Token::Word(word) if word.quote_style.is_some());
    if is_name(cursor.peek(0)) || is_name(cursor.peek(1)) {
        return Err(cursor.expected("a constant"));
    }
    Ok(cursor.literal()?.map(|text| Literal { text, is_number }))
}

fn array(cells: &[Option<&Literal>], kind: &TypeKind) -> Option<ArrayRef> {
    let values = || cells.iter().flatten();
    let stays_text = match kind {
        _ if kind.is_nested() => return None,
        TypeKind::Float | TypeKind::Double => true,
        _ => kind.is_text() || values().all(|value| !value.is_number),
    };
    if stays_text {
        return Some(Arc::new(StringArray::from_iter(cells.iter().map(|cell| cell.map(|cell| &cell.text)))));
    }
    let whole = |cell: &Option<&Literal>| match cell {
        Some(Literal { text, is_number }) => text.parse::<i64>().ok().filter(|_| *is_number).map(Some),
        None => Some(None),
    };
    Some(Arc::new(cells.iter().map(whole).collect::<Option<Int64Array>>()?))
}

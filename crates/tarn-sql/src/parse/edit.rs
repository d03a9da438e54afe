//! `UPDATE`, `DELETE` and `MERGE INTO`. Their expressions stay tokens.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tarn_table::{Error, Result};

use super::Name;
use super::cursor::Cursor;

pub(crate) type Tokens = Vec<TokenWithSpan>;

/// UPDATE and DELETE are a MERGE with one clause and no source.
pub(crate) struct Edit {
    pub(crate) table: Name,
    pub(crate) alias: String,
    pub(crate) source: Option<Source>,
    pub(crate) clauses: Vec<Clause>,
}

pub(crate) struct Source {
    pub(crate) relation: Tokens,
    pub(crate) alias: String,
    pub(crate) on: Tokens,
}

pub(crate) struct Clause {
    pub(crate) when: When,
    pub(crate) condition: Option<Tokens>,
    pub(crate) action: Action,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum When {
    Matched,
    OnlyInSource,
    OnlyInTarget,
}

pub(crate) enum Action {
    Delete,
    Update(Values),
    Insert(Values),
}

pub(crate) enum Values {
    /// `*`: every column, from the source's column of that name.
    All,
    /// For these columns, or else for all in order.
    Given(Option<Vec<String>>, Vec<Tokens>),
}

fn target(cursor: &mut Cursor) -> Result<(Name, String)> {
    let table = cursor.name()?;
    let has_alias = cursor.take_words("AS")
        || matches!(cursor.peek(0), Token::Word(_)) && !cursor.is_word(0, "SET|WHERE|USING");
    let alias = if has_alias { cursor.identifier()? } else { table.last().cloned().unwrap_or_default() };
    Ok((table, alias))
}

/// Up to a comma or one of `ends` that is outside any brackets and any CASE.
fn expression(cursor: &mut Cursor, ends: &str) -> Result<Tokens> {
    let (start, mut depth) = (cursor.position, 0usize);
    loop {
        let opens = matches!(cursor.peek(0), Token::LParen | Token::LBracket | Token::LBrace)
            || cursor.is_word(0, "CASE");
        let closes = matches!(cursor.peek(0), Token::RParen | Token::RBracket | Token::RBrace)
            || depth > 0 && cursor.is_word(0, "END");
        if *cursor.peek(0) == Token::EOF
            || depth == 0 && (closes || *cursor.peek(0) == Token::Comma || cursor.is_word(0, ends))
        {
            return if cursor.position == start {
                Err(cursor.expected("an expression"))
            } else {
                Ok(cursor.since(start))
            };
        }
        depth = depth + usize::from(opens) - usize::from(closes);
        cursor.advance();
    }
}

fn assignments(cursor: &mut Cursor, alias: &str) -> Result<Values> {
    cursor.expect_words("SET")?;
    let (mut columns, mut values) = (Vec::new(), Vec::new());
    loop {
        columns.push(match &cursor.name()?[..] {
            [column] => column.clone(),
            [table, column] if tarn_table::same_name(table, alias) => column.clone(),
            path => {
                return Err(Error::unsupported(format!("setting {} is not supported", path.join(".")))
                    .with_help("set a whole column of the table"));
            }
        });
        cursor.expect(Token::Eq)?;
        values.push(expression(cursor, "WHERE|WHEN")?);
        if !cursor.take(Token::Comma) {
            return Ok(Values::Given(Some(columns), values));
        }
    }
}

pub(super) fn update_or_delete(cursor: &mut Cursor, is_update: bool) -> Result<Edit> {
    let (table, alias) = target(cursor)?;
    let action = if is_update { Action::Update(assignments(cursor, &alias)?) } else { Action::Delete };
    let condition = cursor.take_words("WHERE").then(|| expression(cursor, "LIMIT|RETURNING")).transpose()?;
    Ok(Edit { table, alias, source: None, clauses: vec![Clause { when: When::Matched, condition, action }] })
}

pub(super) fn merge(cursor: &mut Cursor) -> Result<Edit> {
    let (table, alias) = target(cursor)?;
    cursor.expect_words("USING")?;
    let relation = expression(cursor, "ON")?;
    cursor.expect_words("ON")?;
    let source = Source { alias: last_name(&relation), relation, on: expression(cursor, "WHEN")? };
    let mut clauses = vec![clause(cursor, &alias)?];
    while *cursor.peek(0) != Token::EOF {
        clauses.push(clause(cursor, &alias)?);
    }
    Ok(Edit { table, alias, source: Some(source), clauses })
}

/// A relation's alias, or else its name: the last word outside brackets.
fn last_name(relation: &Tokens) -> String {
    let (mut depth, mut name) = (0, "source");
    for token in relation {
        match &token.token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            Token::Word(word) if depth == 0 => name = &word.value,
            _ => {}
        }
    }
    name.into()
}

fn clause(cursor: &mut Cursor, alias: &str) -> Result<Clause> {
    cursor.expect_words("WHEN")?;
    let when = match () {
        () if cursor.take_words("MATCHED") => When::Matched,
        () if cursor.take_words("NOT MATCHED BY SOURCE") => When::OnlyInTarget,
        () if cursor.take_words("NOT MATCHED BY TARGET") || cursor.take_words("NOT MATCHED") => {
            When::OnlyInSource
        }
        () => return Err(cursor.expected("MATCHED or NOT MATCHED")),
    };
    let condition = cursor.take_words("AND").then(|| expression(cursor, "THEN")).transpose()?;
    cursor.expect_words("THEN")?;
    let action = if when == When::OnlyInSource {
        cursor.expect_words("INSERT")?;
        Action::Insert(if cursor.take(Token::Mul) { Values::All } else { inserted_values(cursor)? })
    } else if cursor.take_words("DELETE") {
        Action::Delete
    } else {
        cursor.expect_words("UPDATE")?;
        let takes_all = when == When::Matched
            && *cursor.peek(1) == Token::Mul
            && cursor.take_words("SET")
            && cursor.take(Token::Mul);
        Action::Update(if takes_all { Values::All } else { assignments(cursor, alias)? })
    };
    Ok(Clause { when, condition, action })
}

fn inserted_values(cursor: &mut Cursor) -> Result<Values> {
    let columns = (*cursor.peek(0) == Token::LParen).then(|| cursor.list(Cursor::identifier)).transpose()?;
    cursor.expect_words("VALUES")?;
    Ok(Values::Given(columns, cursor.list(|cursor| expression(cursor, "WHEN"))?))
}

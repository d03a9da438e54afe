//! `CREATE VIEW` and `DROP VIEW`.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tarn_catalog::View;
use tarn_table::Result;

use super::Command;
use super::cursor::Cursor;

/// `None`, with nothing taken, if the statement is about something else.
pub(super) fn statement(cursor: &mut Cursor) -> Result<Option<Command>> {
    let start = cursor.position;
    let creates = cursor.take_words("CREATE");
    let replace = creates && cursor.take_words("OR REPLACE");
    let drops = !creates && cursor.take_words("DROP");
    let temporary = cursor.take_words("TEMPORARY|TEMP");
    if !(creates || drops) || !cursor.take_words("VIEW") {
        cursor.position = start;
        return Ok(None);
    }
    if drops {
        return Ok(Some(Command::DropView {
            if_present: cursor.take_words("IF EXISTS"),
            name: cursor.name()?,
        }));
    }
    let (if_absent, name, mut view) = (cursor.take_words("IF NOT EXISTS"), cursor.name()?, View::default());
    if *cursor.peek(0) == Token::LParen {
        view.columns = cursor.list(Cursor::identifier)?;
    }
    view.comment = cursor.take_words("COMMENT").then(|| cursor.string()).transpose()?;
    cursor.expect_words("AS")?;
    if !cursor.at_query() {
        return Err(cursor.expected("a query"));
    }
    view.query = text_of(&cursor.query().0);
    Ok(Some(Command::CreateView { name, view, replace, if_absent, temporary }))
}

/// A token shows its text without the escapes that it was written with.
pub(crate) fn text_of(tokens: &[TokenWithSpan]) -> String {
    let quoted = |quote: char, text: &str| {
        format!("{quote}{}{quote}", text.replace(quote, &format!("{quote}{quote}")))
    };
    let texts = tokens.iter().map(|token| match &token.token {
        Token::SingleQuotedString(text)
        | Token::NationalStringLiteral(text)
        | Token::EscapedStringLiteral(text)
        | Token::UnicodeStringLiteral(text) => quoted('\'', text),
        Token::Word(word) if let Some(quote @ ('`' | '"')) = word.quote_style => quoted(quote, &word.value),
        other => other.to_string(),
    });
    texts.collect::<String>().trim_end().into()
}

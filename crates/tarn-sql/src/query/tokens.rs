//! Flink's forms that DataFusion's parser does not take, as forms that it does.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tarn_table::{Error, Result};

use crate::parse::{Sql, Tokens};

pub(super) fn rewrite(tokens: &mut Tokens) -> Result<()> {
    // From the end, so that what is nested comes first.
    for at in (0..tokens.len()).rev() {
        let Token::Word(word) = &tokens[at].token else { continue };
        if word.quote_style.is_some() {
            continue;
        } else if word.value.eq_ignore_ascii_case("table") {
            window_table(tokens, at)?;
        } else if word.value.eq_ignore_ascii_case("json_object") {
            json_object(tokens, at);
        }
    }
    Ok(())
}

fn significant(tokens: &[TokenWithSpan]) -> impl Iterator<Item = (usize, &Token)> {
    tokens
        .iter()
        .map(|token| &token.token)
        .enumerate()
        .filter(|(_, token)| !matches!(token, Token::Whitespace(_)))
}

fn is_word(token: &Token, wanted: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
}

/// The arguments of the call whose name is first, cut where `divides` says, and how many tokens the call takes.
fn call(tokens: &[TokenWithSpan], divides: impl Fn(&Token) -> bool) -> Option<(Vec<Tokens>, usize)> {
    let (open, _) = significant(tokens).nth(1).filter(|(_, token)| **token == Token::LParen)?;
    let (mut arguments, mut depth) = (vec![Vec::new()], 0);
    for (at, token) in tokens.iter().enumerate().skip(open + 1) {
        match &token.token {
            Token::RParen if depth == 0 => return Some((arguments, at + 1)),
            Token::LParen | Token::LBracket => depth += 1,
            Token::RParen | Token::RBracket => depth -= 1,
            _ => {}
        }
        match arguments.last_mut() {
            Some(_) if depth == 0 && divides(&token.token) => arguments.push(Vec::new()),
            Some(last) if !last.is_empty() || !matches!(token.token, Token::Whitespace(_)) => {
                last.push(token.clone())
            }
            _ => {}
        }
    }
    None
}

/// `TABLE(TUMBLE(TABLE t, DESCRIPTOR(time), size))`.
fn window_table(tokens: &mut Tokens, at: usize) -> Result<()> {
    let is_comma = |token: &Token| *token == Token::Comma;
    let Some((outer, length)) = call(&tokens[at..], is_comma) else { return Ok(()) };
    let Some(name) = outer[0].first().map(|first| &first.token) else { return Ok(()) };
    if ["hop", "cumulate", "session"].iter().any(|window| is_word(name, window)) {
        return Err(Error::unsupported(format!("{name} windows are not supported"))
            .with_help("use TUMBLE, or join with a table of windows"));
    } else if !is_word(name, "tumble") {
        return Ok(());
    }
    let unclear = || {
        Error::invalid("TUMBLE takes a table, a column and a size")
            .with_help("write TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR))")
    };
    let (arguments, _) = call(&outer[0], is_comma).ok_or_else(unclear)?;
    let [table, descriptor, size] = &arguments[..] else { return Err(unclear()) };
    let time = call(descriptor, is_comma).ok_or_else(unclear)?.0.remove(0);
    let table = table.iter().skip_while(|token| is_word(&token.token, "table")).cloned().collect();
    let bound =
        |sql: Sql, name: &str| sql.text(name).text("(").tokens(&time).text(",").tokens(size).text(")");
    let rows = bound(
        bound(Sql::default().text("(SELECT *,"), "tumble_start").text("AS window_start,"),
        "tumble_end",
    );
    tokens.splice(at..at + length, rows.text("AS window_end FROM").tokens(&table).text(")").0);
    Ok(())
}

/// `JSON_OBJECT([KEY] 'a' VALUE 1, 'b': 2)` as a plain call, with commas.
fn json_object(tokens: &mut Tokens, at: usize) {
    let Some((pairs, length)) = call(&tokens[at..], |token| *token == Token::Comma) else { return };
    let (mut sql, mut is_flinks) = (Sql::default().text("json_object("), false);
    for (position, pair) in pairs.into_iter().enumerate() {
        let mut pair =
            Vec::from_iter(pair.into_iter().skip_while(|token| {
                is_word(&token.token, "key") || matches!(token.token, Token::Whitespace(_))
            }));
        let divider = significant(&pair)
            .nth(1)
            .filter(|(_, token)| is_word(token, "value") || **token == Token::Colon)
            .map(|(at, _)| at);
        if let Some(divider) = divider.filter(|_| matches!(pair[0].token, Token::SingleQuotedString(_))) {
            (pair[divider].token, is_flinks) = (Token::Comma, true);
        }
        sql = sql.text(if position > 0 { "," } else { "" }).tokens(&pair);
    }
    if is_flinks {
        tokens.splice(at..at + length, sql.text(")").0);
    }
}

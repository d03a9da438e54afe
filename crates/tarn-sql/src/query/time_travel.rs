//! `VERSION AS OF` and `TIMESTAMP AS OF`, which DataFusion's parser does not know.
//!
//! The clause is taken out of the tokens, and the table's name gets a suffix that says which it was.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Ident, TableAlias, TableFactor, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};
use tarn_table::{Error, Result, SnapshotId, Version};

use crate::command::parse_time;

const SUFFIX: &str = "$as_of_";

/// The versions that a query names.
pub(super) struct Versions(Vec<Version>);

impl Versions {
    pub(super) fn extract(tokens: &mut [TokenWithSpan]) -> Result<Self> {
        let is_hint = |token: &TokenWithSpan| matches!(&token.token, Token::Whitespace(Whitespace::MultiLineComment(text)) if text.starts_with('+') && text.to_uppercase().contains("OPTIONS"));
        if tokens.iter().any(is_hint) {
            return Err(Error::unsupported("OPTIONS hints are not supported")
                .with_help("for time travel, write VERSION AS OF or TIMESTAMP AS OF"));
        }
        let mut tokens: Vec<&mut Token> = tokens
            .iter_mut()
            .map(|token| &mut token.token)
            .filter(|token| !matches!(token, Token::Whitespace(_)))
            .collect();
        let mut versions = Vec::new();
        for at in 1..tokens.len() {
            let is = |at: usize, words: &[&str]| matches!(tokens.get(at).map(|token| &**token), Some(Token::Word(word)) if word.quote_style.is_none() && words.iter().any(|wanted| wanted.eq_ignore_ascii_case(&word.value)));
            let by_time = is(at, &["TIMESTAMP", "SYSTEM_TIME"]);
            if !(by_time || is(at, &["VERSION", "SYSTEM_VERSION"]))
                || !is(at + 1, &["AS"])
                || !is(at + 2, &["OF"])
            {
                continue;
            }
            let (first, last) = (
                at - usize::from(at > 1 && is(at - 1, &["FOR"])),
                at + 3 + usize::from(is(at + 3, &["TIMESTAMP", "DATE"])),
            );
            let misplaced = || {
                Error::invalid("AS OF must follow a table's name, and be given a constant").with_help(
                    "write FROM t VERSION AS OF 3, or FROM t TIMESTAMP AS OF '2026-03-01 08:00:00'",
                )
            };
            let version = match tokens.get(last).map(|token| &**token) {
                Some(Token::SingleQuotedString(text) | Token::Number(text, _)) if by_time => {
                    Version::Time(parse_time(text)?)
                }
                Some(Token::SingleQuotedString(name)) => Version::Named(name.clone()),
                Some(Token::Number(id, _)) => {
                    Version::Snapshot(SnapshotId(id.parse().map_err(|_| misplaced())?))
                }
                _ => return Err(misplaced()),
            };
            let Token::Word(table) = &*tokens[first - 1] else { return Err(misplaced()) };
            *tokens[first - 1] =
                Token::make_word(&format!("{}{SUFFIX}{}", table.value, versions.len()), Some('`'));
            tokens[first..=last].iter_mut().for_each(|token| **token = Token::Whitespace(Whitespace::Space));
            versions.push(version);
        }
        Ok(Self(versions))
    }

    /// The name as it was written, and its version.
    pub(super) fn split<'a>(&self, name: &'a str) -> (&'a str, Option<&Version>) {
        let marked = name
            .rsplit_once(SUFFIX)
            .and_then(|(name, number)| Some((name, self.0.get(number.parse::<usize>().ok()?)?)));
        marked.map_or((name, None), |(name, version)| (name, Some(version)))
    }

    /// Lets `t.id` still find `FROM t VERSION AS OF 1`.
    pub(super) fn restore_names(&mut self, query: &mut ast::Query) {
        let _ = query.visit(self);
    }
}

impl VisitorMut for Versions {
    type Break = ();

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, alias: alias @ None, .. } = relation
            && let Some((written, Some(_))) =
                name.0.last().and_then(|part| part.as_ident()).map(|ident| self.split(&ident.value))
        {
            *alias = Some(TableAlias {
                explicit: true,
                name: Ident::with_quote('`', written),
                columns: Vec::new(),
                at: None,
            });
        }
        ControlFlow::Continue(())
    }
}

//! The query that gives a table as one user may see it: filtered, masked, and without the columns that are not granted.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use futures::future::BoxFuture;
use tarn_catalog::{Restriction, TableName};
use tarn_table::{Error, Result, same_name};

use super::{Order, Planned, Query};
use crate::Session;
use crate::parse::{Sql, Tokens, tokenize};
use crate::provider::Relation;

const STORED: &str = "$stored";

impl Session {
    /// `stored` must be in UTC, so that no setting of the user's can shift what a filter lets through.
    pub(super) async fn restricted(
        &self,
        name: &TableName,
        stored: Relation,
        mut restriction: Restriction,
        order: Order,
    ) -> Result<Relation> {
        let schema = self.zone.label_columns(&stored.schema);
        if self.is_rehearsal {
            // There are no rows, and the tables that these consult are not there.
            (restriction.masks, restriction.filters) = Default::default();
        }
        let unplanned = |error: Error| {
            Error::invalid(format!("a row filter or a mask on {name} no longer works: {}", error.message()))
                .with_help("an administrator can replace it")
        };
        let query = self.plan_restricted(name, stored, &restriction, order).await.map_err(unplanned)?;
        Ok(Relation::restricted(name, schema, query, restriction.hidden))
    }

    /// With an administrator's rights, so that a filter can consult a table that its users cannot. Boxed, since it plans.
    pub(crate) fn plan_restricted<'a>(
        &'a self,
        name: &'a TableName,
        stored: Relation,
        restriction: &'a Restriction,
        order: Order,
    ) -> BoxFuture<'a, Result<Planned>> {
        Box::pin(async move {
            let (user, mut sql) = (self.catalog.principal().to_string(), Sql::default());
            for (position, field) in stored.schema.fields().iter().enumerate() {
                let column = field.name();
                sql = sql.text(if position == 0 { "SELECT" } else { "," });
                sql = match restriction.masks.iter().find(|(masked, _)| same_name(masked, column)) {
                    _ if restriction.hidden.iter().any(|(hidden, _)| same_name(hidden, column)) => {
                        sql.text("NULL")
                    }
                    Some((_, mask)) => sql.bracketed(&for_user(mask, &user)?),
                    None => sql.name(&[column]),
                };
                sql = sql.text("AS").name(&[column]);
            }
            sql = sql.text("FROM").name(&[STORED]).text("AS").name(&[name.table()]);
            for (position, filter) in restriction.filters.iter().enumerate() {
                sql =
                    sql.text(if position == 0 { "WHERE" } else { "OR" }).bracketed(&for_user(filter, &user)?);
            }
            let mut own = self.fork_in(name.database(), "UTC")?;
            (own.catalog, own.readable_sources) = (self.catalog.unrestricted(), None);
            own.memory_tables.insert(STORED.into(), stored);
            own.plan(Query(sql.0), order).await
        })
    }
}

/// With the name in place of `current_user` and `current_user()`.
fn for_user(expression: &str, user: &str) -> Result<Tokens> {
    let (mut tokens, mut replaced) = (tokenize(expression)?.into_iter().peekable(), Vec::new());
    while let Some(token) = tokens.next() {
        if !matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("current_user"))
        {
            replaced.push(token);
            continue;
        }
        if tokens.next_if(|next| next.token == Token::LParen).is_some() {
            tokens.next_if(|next| next.token == Token::RParen);
        }
        replaced.push(TokenWithSpan::wrap(Token::SingleQuotedString(user.into())));
    }
    Ok(replaced)
}

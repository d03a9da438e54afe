//! Carries out statements about users, roles, tokens, grants, row filters and masks.

mod changes;
mod policies;
mod ranger;
mod show;

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, TimestampMillisecondArray};
use tarn_table::{Error, ErrorKind, Result, parse_duration};

pub(super) use ranger::import as import_ranger;

use super::{done, text_column, unless};
use crate::parse::AccessCommand;
use crate::{Outcome, Rows, Session};

const DAY_MILLIS: i64 = 86_400_000;
const DEFAULT_TOKEN_DAYS: i64 = 90;
const MAX_TOKEN_DAYS: i64 = 3660;

impl AccessCommand {
    /// `text` is what the audit trail gets.
    pub(super) async fn run(self, session: &mut Session, text: &str) -> Result<Outcome> {
        let catalog = session.catalog.recording(text);
        Ok(match self {
            Self::Show { listing, grantee, on } => {
                return show::list(session, listing, grantee, on)
                    .await
                    .map(|rows| Outcome::Rows(Rows::of(rows)));
            }
            Self::Change(change) => change.run(session, catalog).await?,
            Self::SetPassword(user, password) => {
                catalog.set_password(&user, password).await.map(|()| done(format!("Altered user {user}")))?
            }
            Self::CreateToken { name, user, lifetime } => {
                let millis =
                    lifetime.as_deref().map_or(Ok(DEFAULT_TOKEN_DAYS * DAY_MILLIS), token_lifetime)?;
                let (secret, token) = catalog.create_token(user.as_deref(), Some(&name), millis).await?;
                Outcome::Rows(Rows::of(RecordBatch::try_from_iter([
                    ("token", text_column(&[secret], Some)),
                    (
                        "expires",
                        Arc::new(TimestampMillisecondArray::from(vec![
                            session.zone.wall_clock(token.expires_millis),
                        ])),
                    ),
                ])?))
            }
            Self::DropToken { name, user, if_present } => {
                let dropped = catalog.drop_token(user.as_deref(), &name).await;
                unless(
                    if_present,
                    ErrorKind::NotFound,
                    dropped.map(|()| done(format!("Dropped token {name}"))),
                )?
            }
        })
    }
}

fn token_lifetime(text: &str) -> Result<i64> {
    let has_unit = !text.trim().ends_with(|c: char| c.is_ascii_digit());
    parse_duration(text)
        .filter(|millis| has_unit && (1..=MAX_TOKEN_DAYS * DAY_MILLIS).contains(millis))
        .ok_or_else(|| {
            Error::invalid(format!("a token cannot expire in '{text}'"))
                .with_help(format!("give a time such as '12 h', of up to {MAX_TOKEN_DAYS} days"))
        })
}

//! The listeners that events are sent to, and how far each has got.

use serde::{Deserialize, Serialize};
use tarn_table::{Error, ErrorKind, Result};

use super::store::{sql, to_json};
use super::{Event, Service};

#[derive(Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Webhook {
    pub name: String,
    pub url: String,
    pub secret: String,
    /// The types of event that it gets; all if there are none.
    pub types: Vec<String>,
    /// It gets the events that this one may know of.
    #[serde(default)]
    pub owner: crate::Principal,
    /// The id of the last event that it has, or had no use for.
    #[serde(skip)]
    pub delivered: i64,
}

impl Service {
    pub async fn webhooks(&self) -> Result<Vec<Webhook>> {
        let rows =
            self.store.query(sql("SELECT webhook, delivered FROM tarn_webhooks ORDER BY name", [])).await?;
        rows.iter().map(|row| Ok(Webhook { delivered: row.int(1)?, ..row.json(0)? })).collect()
    }

    async fn has_webhook(&self, name: &str) -> Result<bool> {
        Ok(self.webhooks().await?.iter().any(|webhook| webhook.name == name))
    }

    pub async fn add_webhook(&self, webhook: &Webhook) -> Result<()> {
        let name = webhook.name.as_str();
        if !(1..=100).contains(&name.len()) || !name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
        {
            return Err(Error::invalid(format!("'{}' cannot be the name of a webhook", name.escape_debug()))
                .with_help("use 1 to 100 bytes of letters, digits, - and _"));
        }
        webhook.types.iter().try_for_each(|kind| Event::check_kind(kind))?;
        self.events(webhook.delivered, 1).await?;
        if self.has_webhook(name).await? {
            return Err(Error::new(ErrorKind::AlreadyExists, format!("webhook {name} already exists")));
        }
        let values = [name.into(), webhook.delivered.into(), to_json(webhook)];
        self.store.transact(vec![sql("INSERT INTO tarn_webhooks VALUES (?, ?, ?)", values)]).await
    }

    pub async fn remove_webhook(&self, name: &str) -> Result<()> {
        if !self.has_webhook(name).await? {
            return Err(Error::new(ErrorKind::NotFound, format!("webhook {name} does not exist")));
        }
        self.store.transact(vec![sql("DELETE FROM tarn_webhooks WHERE name = ?", [name.into()])]).await
    }

    pub async fn set_delivered(&self, name: &str, event: i64) -> Result<()> {
        let update =
            sql("UPDATE tarn_webhooks SET delivered = ? WHERE name = ?", [event.into(), name.into()]);
        self.store.transact(vec![update]).await
    }
}

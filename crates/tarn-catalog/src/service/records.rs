//! What the table service and the alerts keep in the store: documents by kind and name.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tarn_table::Result;

use super::Service;
use super::store::{Sql, sql, to_json};

/// Changes that are stored together, or not at all.
#[derive(Default)]
pub struct Records(Vec<Sql>);

impl Records {
    /// `None` removes it. A name has up to 255 bytes.
    pub fn set(&mut self, kind: &str, name: &str, record: Option<&impl Serialize>) {
        self.0.push(sql("DELETE FROM tarn_records WHERE kind = ? AND name = ?", [kind.into(), name.into()]));
        self.0.extend(record.map(|record| {
            sql("INSERT INTO tarn_records VALUES (?, ?, ?)", [kind.into(), name.into(), to_json(record)])
        }));
    }
}

impl Service {
    pub async fn records<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<T>> {
        let rows =
            self.store.query(sql("SELECT record FROM tarn_records WHERE kind = ?", [kind.into()])).await?;
        rows.iter().map(|row| row.json(0)).collect()
    }

    pub async fn store_records(&self, records: Records) -> Result<()> {
        self.store.transact(records.0).await
    }
}

//! What a server keeps beside the warehouse: an index of its tables, a log of events, the statements that are
//! running, and the commits that they share.

mod activities;
mod commits;
mod events;
mod follower;
mod progress;
mod records;
mod store;
mod timeline;
mod webhooks;
mod write_keys;

use std::path::PathBuf;
use std::sync::Arc;

use tarn_table::{Error, Result, Runtime};
use tokio::sync::watch;

pub use activities::{Activity, ActivityState};
pub use commits::Receipt;
pub use events::Event;
pub use follower::IndexedTable;
pub use records::Records;
pub use timeline::Action;
pub use webhooks::Webhook;
pub use write_keys::WriteKey;

use crate::Catalog;
use store::{Store, sql};

/// How long events, failed actions and the keys of writes are kept.
const RETENTION_MILLIS: i64 = 7 * 86_400_000;

pub struct Service {
    store: Store,
    runtime: Arc<Runtime>,
    pub(crate) look_ups: Arc<Runtime>,
    follower: follower::Follower,
    activities: activities::Activities,
    commits: commits::Queues,
    newest_event: watch::Sender<i64>,
}

impl Catalog {
    /// Makes this the warehouse's one server, with its records at the URL `store`, or else in SQLite.
    pub async fn serve(self, store: Option<&str>) -> Result<Self> {
        let store = Store::open(store, self.default_store(), self.buckets.sole_writer_flag()).await?;
        let service = Service {
            store,
            runtime: self.runtime.clone(),
            look_ups: self.runtime.with_own_threads()?,
            follower: follower::Follower::default(),
            activities: activities::Activities::new(self.runtime.now_millis()),
            commits: commits::Queues::default(),
            newest_event: watch::Sender::new(0),
        };
        service.newest_event.send_replace(service.newest_event_id().await?);
        let catalog = Self { service: Some(Arc::new(service)), ..self };
        catalog.rules().await?;
        catalog.settle_write_keys().await.map(|()| catalog)
    }

    pub fn service(&self) -> Result<&Arc<Service>> {
        self.service.as_ref().ok_or_else(|| {
            Error::unsupported("only a server has an index, events and a list of queries")
                .with_help("start tarn serve, and add --url")
        })
    }

    /// SQLite cannot lie in a bucket. Its file must then be the same from whichever folder the server is started.
    fn default_store(&self) -> PathBuf {
        if let Some(warehouse) = self.root.on_disk() {
            return warehouse.join("_tarn/metadata.db");
        }
        let state =
            std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        let state = state.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".local/state"));
        state.join("tarn").join(self.location().replace("://", "/")).join("metadata.db")
    }
}

impl Service {
    /// The store's file or URL, without its password.
    pub fn store_name(&self) -> &str {
        &self.store.name
    }

    /// The newest event stays, so that ids go on from it, and so do those that a webhook has yet to get.
    async fn forget_old_records(&self) -> Result<()> {
        let cutoff = self.runtime.now_millis() - RETENTION_MILLIS;
        let awaited = self.webhooks().await?.iter().map(|webhook| webhook.delivered + 1).min();
        let first_kept = awaited.unwrap_or(i64::MAX).min(self.newest_event_id().await?);
        let statements = vec![
            sql(
                "DELETE FROM tarn_events WHERE logged_millis < ? AND id < ?",
                [cutoff.into(), first_kept.into()],
            ),
            sql("DELETE FROM tarn_actions WHERE started_millis < ?", [cutoff.into()]),
            sql("DELETE FROM tarn_write_keys WHERE made_millis < ?", [cutoff.into()]),
        ];
        self.store.transact(statements).await
    }
}

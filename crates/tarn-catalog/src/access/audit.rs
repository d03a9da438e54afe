//! The audit trail: a Paimon table under `_tarn/audit`, to which records go in batches.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMillisecondArray};
use tarn_table::{Error, ErrorKind, Field, Result, Table, TableDefinition, TypeKind};

use super::{Privilege, locked};
use crate::Catalog;

/// The `$` leaves its upkeep to its writers, since the table service follows only named tables.
const NAME: &str = "sys$audit";
const TEXT_COLUMNS: [&str; 8] =
    ["event", "user_name", "address", "protocol", "detail", "outcome", "error", "day"];
const MAX_TEXT_BYTES: usize = 8000;
/// Past this, work is refused until the trail can be stored again.
const MAX_WAITING_BYTES: usize = 64 << 20;
/// In one batch, for one user and address. Otherwise anybody could fill the trail.
const MAX_REFUSALS: u64 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum AuditEvent {
    Login,
    Refusal,
    Statement,
    /// Any change of users, roles, tokens, grants, filters or masks.
    Grant,
}

pub struct AuditRecord {
    event: AuditEvent,
    protocol: &'static str,
    detail: String,
    error: Option<String>,
}

impl AuditRecord {
    /// `detail` must hold no secret. A statement that lacked a privilege becomes a refusal.
    pub fn new(event: AuditEvent, protocol: &'static str, detail: &str, failure: Option<&Error>) -> Self {
        let start = |text: &str| match text.len() > MAX_TEXT_BYTES {
            true => format!("{}...", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]),
            false => text.into(),
        };
        // Only rows of values may be left out, or padding could hide what a statement touches.
        let is_values = || {
            let text = detail.to_lowercase();
            text.starts_with("insert")
                && !text.contains("select")
                && !text.contains("from")
                && text.find("values").is_some_and(|at| at < 1000)
        };
        let is_refused = failure.is_some_and(|error| error.kind() == ErrorKind::Forbidden);
        Self {
            event: if is_refused { AuditEvent::Refusal } else { event },
            protocol,
            detail: if detail.len() > MAX_TEXT_BYTES && (is_refused || is_values()) {
                start(detail)
            } else {
                detail.into()
            },
            error: failure.map(|error| start(error.message())),
        }
    }
}

struct Entry {
    time_millis: i64,
    user: Option<String>,
    address: Option<IpAddr>,
    record: AuditRecord,
}

impl Entry {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.record.detail.len() + self.record.error.as_ref().map_or(0, String::len)
    }
}

#[derive(Default)]
pub(super) struct Trail {
    waiting: Mutex<Waiting>,
    storing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Waiting {
    entries: Vec<Entry>,
    /// Also of those that are being stored.
    bytes: usize,
    /// By user and address: how many refusals are listed, and how many records were left out.
    attempts: HashMap<(Option<String>, Option<IpAddr>), (u64, u64)>,
}

impl Waiting {
    fn push(&mut self, entry: Entry) {
        self.bytes += entry.bytes();
        self.entries.push(entry);
    }

    fn take(&mut self, time_millis: i64) -> Vec<Entry> {
        for ((user, address), (_, count)) in
            std::mem::take(&mut self.attempts).into_iter().filter(|(_, (_, count))| *count > 0)
        {
            let record = AuditRecord {
                event: AuditEvent::Refusal,
                protocol: "server",
                detail: format!("{count} more logins and refusals"),
                error: Some("too many to list".into()),
            };
            self.push(Entry { time_millis, user, address, record });
        }
        std::mem::take(&mut self.entries)
    }
}

impl Catalog {
    /// Records what this principal did, if there are users.
    pub fn audit(&self, record: impl FnOnce() -> AuditRecord) {
        if self.principal.user.is_some() || !self.access.current().users.is_empty() {
            self.record(Some(self.principal.to_string()), self.principal.address, record());
        }
    }

    /// Records a change of the rules, and stores it at once. A server that cannot will try again.
    pub(super) async fn audit_change(&self) -> Result<()> {
        let Some(statement) = &self.reason else { return Ok(()) };
        let protocol = if self.service.is_some() { "server" } else { "files" };
        self.record(
            Some(self.principal.to_string()),
            self.principal.address,
            AuditRecord::new(AuditEvent::Grant, protocol, statement, None),
        );
        let stored = self.store_audit().await.map_err(|error| error.within("the change is made"));
        if self.service.is_some() { Ok(()) } else { stored }
    }

    pub(super) fn record(&self, user: Option<String>, address: Option<IpAddr>, record: AuditRecord) {
        let mut waiting = locked(&self.access.trail.waiting);
        let is_turned_away = record.error.is_some() && record.event != AuditEvent::Statement;
        // Work that was admitted is recorded, and no more is admitted once the room has run out.
        if is_turned_away || record.event == AuditEvent::Login {
            let is_full = waiting.bytes > MAX_WAITING_BYTES;
            let (listed, left_out) = waiting.attempts.entry((user.clone(), address)).or_default();
            if is_full || is_turned_away && *listed >= MAX_REFUSALS {
                *left_out += 1;
                return;
            }
            *listed += u64::from(is_turned_away);
        }
        waiting.push(Entry { time_millis: self.runtime.now_millis(), user, address, record });
    }

    /// Nothing may be done that could not be recorded.
    pub fn check_audit_room(&self) -> Result<()> {
        match locked(&self.access.trail.waiting).bytes > MAX_WAITING_BYTES {
            true => Err(Error::new(ErrorKind::Busy, "the audit trail cannot be stored")
                .with_help("nothing was done; the server's log has the cause")),
            false => Ok(()),
        }
    }

    /// Stores all that has been recorded. After a failure it is kept for the next time.
    pub async fn store_audit(&self) -> Result<()> {
        let catalog = self.clone();
        // A caller who leaves must not take the records along.
        let store = tokio::spawn(async move {
            let trail = &catalog.access.trail;
            let _turn = trail.storing.lock().await;
            let mut entries = locked(&trail.waiting).take(catalog.runtime.now_millis());
            if entries.is_empty() {
                return Ok(());
            }
            let write = async {
                let mut writer = catalog.open_audit().await?.writer()?;
                writer.write(batch(&entries)?).await?;
                writer.commit().await.map(drop)
            };
            let outcome = write.await;
            let mut waiting = locked(&trail.waiting);
            if outcome.is_ok() {
                waiting.bytes -= entries.iter().map(Entry::bytes).sum::<usize>();
            } else {
                entries.append(&mut waiting.entries);
                waiting.entries = entries;
            }
            outcome.map_err(|error| error.within("cannot store the audit trail"))
        });
        store.await.map_err(|cause| Error::new(ErrorKind::Internal, cause))?
    }

    /// With all that has been recorded so far.
    pub async fn audit_table(&self) -> Result<Table> {
        self.require(Privilege::Audit)?;
        self.store_audit().await?;
        self.open_audit().await
    }

    async fn open_audit(&self) -> Result<Table> {
        let storage = self.root.join("_tarn").join("audit").storage()?;
        loop {
            match Table::open(NAME, storage.clone(), self.runtime.clone()).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                opened => return opened,
            }
            let texts = TEXT_COLUMNS.map(|name| Field::new(0, name, TypeKind::STRING.nullable()));
            let mut definition = TableDefinition::new(
                [&[Field::new(0, "time", TypeKind::TimestampLtz(3).nullable())][..], &texts].concat(),
            );
            definition.partition_by = vec!["day".into()];
            definition.options.insert("snapshot.time-retained".into(), "1 min".into());
            match Table::create(NAME, storage.clone(), self.runtime.clone(), definition).await {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => return created,
            }
        }
    }
}

fn batch(entries: &[Entry]) -> Result<RecordBatch> {
    fn text<'a, S: AsRef<str>>(entries: &'a [Entry], of: impl FnMut(&'a Entry) -> Option<S>) -> ArrayRef {
        Arc::new(StringArray::from_iter(entries.iter().map(of)))
    }
    let times = TimestampMillisecondArray::from_iter_values(entries.iter().map(|entry| entry.time_millis))
        .with_timezone("UTC");
    let texts = [
        text(entries, |entry| Some(["login", "refusal", "statement", "grant"][entry.record.event as usize])),
        text(entries, |entry| entry.user.as_ref()),
        text(entries, |entry| entry.address.map(|address| address.to_canonical().to_string())),
        text(entries, |entry| Some(entry.record.protocol)),
        text(entries, |entry| Some(&entry.record.detail)),
        text(entries, |entry| Some(if entry.record.error.is_some() { "failed" } else { "succeeded" })),
        text(entries, |entry| entry.record.error.as_ref()),
        text(entries, |entry| {
            chrono::DateTime::from_timestamp_millis(entry.time_millis)
                .map(|time| time.date_naive().to_string())
        }),
    ];
    Ok(RecordBatch::try_from_iter(
        [("time", Arc::new(times) as ArrayRef)].into_iter().chain(TEXT_COLUMNS.into_iter().zip(texts)),
    )?)
}

//! Decodes version 1 of `pgoutput`, in which a transaction is sent whole once it has committed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use pgwire_replication::{Lsn, ReplicationClient, ReplicationConfig, ReplicationEvent, SslMode, TlsConfig};
use tarn_table::Result;

use super::catalog::wire;
use super::session::SETTINGS;
use crate::source::database::endpoint::{Endpoint, Tls};
use crate::source::database::rows::Cell;
use crate::source::database::{self, Change, Entry, Logged, Transaction};

/// PostgreSQL counts from 2000.
const EPOCH_MILLIS: i64 = 946_684_800_000;

pub(in crate::source::database) struct Log {
    client: ReplicationClient,
    endpoint: Endpoint,
    /// Each with the columns that its old rows hold.
    relations: HashMap<u32, (Arc<Logged>, Vec<bool>)>,
    /// With how many changes it has had.
    open: Option<(Transaction, i64)>,
}

impl Log {
    pub(super) async fn open(endpoint: &Endpoint, slot: &str, publication: &str, from: i64) -> Result<Self> {
        let mode = match endpoint.tls {
            Tls::Disable => SslMode::Disable,
            Tls::Prefer => SslMode::Prefer,
            Tls::Require => SslMode::Require,
            Tls::VerifyAuthority => SslMode::VerifyCa,
            Tls::VerifyName => SslMode::VerifyFull,
        };
        let Endpoint { host, user, password, database, .. } = endpoint;
        let config = ReplicationConfig::new(
            host,
            user,
            password,
            database.as_ref().unwrap_or(user),
            slot,
            super::identifier(publication),
        )
        .with_port(endpoint.port)
        .with_tls(TlsConfig {
            mode,
            ca_pem_path: endpoint.authority.as_ref().map(Into::into),
            // Without this, the client refuses to verify an IP address.
            sni_hostname: Some(host.clone()),
            ..TlsConfig::disabled()
        })
        .with_start_lsn(Lsn(from as u64))
        // Nothing is acknowledged until it is known to be stored.
        .with_ack_lsn(Lsn::ZERO)
        .with_options(String::from_iter(SETTINGS.map(|(name, value)| format!(" -c {name}={value}"))))
        .with_status_interval(Duration::from_secs(1))
        .with_buffer_size(1024)
        .with_application_name("tarn");
        let start = async {
            let mut client = ReplicationClient::connect(config).await?;
            client.wait_started().await.map(|()| client)
        };
        let client = endpoint.in_time(async { start.await.map_err(|cause| endpoint.failure(cause)) }).await;
        let client = client.map_err(|error| {
            error.with_help("the user needs REPLICATION, and the server a free one of max_wal_senders")
        })?;
        Ok(Self { client, endpoint: endpoint.clone(), relations: HashMap::new(), open: None })
    }

    /// `None` if it is malformed.
    fn decode(&mut self, mut data: Bytes) -> Option<Vec<Entry>> {
        let (kind, mut changes) = (data.try_get_u8().ok()?, Vec::new());
        match kind {
            b'R' => {
                let (id, schema, name) = (data.try_get_u32().ok()?, text(&mut data)?, text(&mut data)?);
                let (_identity, count) = (data.try_get_u8().ok()?, data.try_get_u16().ok()?);
                let column = |_| {
                    let (is_key, name) = (data.try_get_u8().ok()? & 1 == 1, text(&mut data)?);
                    Some((
                        (Some(name), wire(data.try_get_u32().ok()?.into(), data.try_get_i32().ok()?.into())),
                        is_key,
                    ))
                };
                let (columns, is_key) = (0..count).map(column).collect::<Option<_>>()?;
                self.relations
                    .insert(id, (Arc::new(Logged { id: id.into(), schema, name, columns }), is_key));
            }
            b'I' | b'U' | b'D' => {
                let (id, mut old, mut new) = (data.try_get_u32().ok()?, Vec::new(), Vec::new());
                let is_key = &self.relations.get(&id)?.1;
                while let Ok(image) = data.try_get_u8() {
                    let mut cells = tuple(&mut data)?;
                    cells
                        .iter_mut()
                        .zip(is_key)
                        .filter(|(_, is_key)| image == b'K' && !**is_key)
                        .for_each(|(cell, _)| *cell = Cell::Absent);
                    *(if image == b'N' { &mut new } else { &mut old }) = cells;
                }
                changes.push((
                    id,
                    match kind {
                        b'I' => Change::Insert(new),
                        b'U' => Change::Update(old, new),
                        _ => Change::Delete(old),
                    },
                ));
            }
            b'T' => {
                let (count, _options) = (data.try_get_u32().ok()?, data.try_get_u8().ok()?);
                changes = (0..count)
                    .map(|_| Some((data.try_get_u32().ok()?, Change::Truncate)))
                    .collect::<Option<_>>()?;
            }
            _ => {}
        }
        let entry = |(id, change): (u32, Change)| {
            let (transaction, count) = self.open.as_mut()?;
            *count += 1;
            Some(Entry::Change(self.relations.get(&id)?.0.clone(), *transaction, *count - 1, change))
        };
        changes.into_iter().map(entry).collect()
    }
}

fn text(data: &mut Bytes) -> Option<String> {
    let bytes = data.split_to(memchr::memchr(0, data)? + 1);
    Some(String::from_utf8_lossy(&bytes[..bytes.len() - 1]).into())
}

fn tuple(data: &mut Bytes) -> Option<Vec<Cell>> {
    let count = data.try_get_u16().ok()?;
    let cell = |_| match data.try_get_u8().ok()? {
        b'n' => Some(Cell::Null),
        b'u' => Some(Cell::Unchanged),
        _ => {
            let length = data.try_get_u32().ok()? as usize;
            (length <= data.len()).then(|| Cell::Text(data.split_to(length)))
        }
    };
    (0..count).map(cell).collect()
}

impl database::Log for Log {
    async fn next(&mut self, _: &(dyn Fn(&Logged) -> bool + Sync)) -> Result<Vec<Entry>> {
        let event = self.client.recv().await.map_err(|cause| self.endpoint.failure(cause))?;
        Ok(match event.ok_or_else(|| self.endpoint.failure("it stopped sending its log"))? {
            ReplicationEvent::Begin { final_lsn, xid, commit_time_micros } => {
                let millis = EPOCH_MILLIS + commit_time_micros / 1000;
                self.open = Some((Transaction { position: final_lsn.0 as i64, id: xid, millis }, 0));
                Vec::new()
            }
            ReplicationEvent::XLogData { data, .. } => {
                self.decode(data).ok_or_else(|| self.endpoint.failure("its log has a malformed message"))?
            }
            ReplicationEvent::Commit { end_lsn, .. } => {
                self.open = None;
                vec![Entry::Reached(end_lsn.0 as i64)]
            }
            // It has read this far, and found nothing more for the job.
            ReplicationEvent::KeepAlive { wal_end, .. } if self.open.is_none() => {
                vec![Entry::Reached(wal_end.0 as i64)]
            }
            _ => Vec::new(),
        })
    }

    fn acknowledge(&mut self, position: i64) {
        self.client.update_applied_lsn(Lsn(position as u64));
    }
}

//! How servers that share a store divide their work.
//!
//! A lease is a row that names its holder, and lasts for as long as that server is a member. Each statement stands alone, so a server
//! that stalls holds no lock. The one server of a store that is not shared holds every lease.

mod members;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use tarn_table::{Result, Runtime};

use super::store::{Store, Value, sql};
pub use members::Member;
pub(super) use members::{SEATS, Terms};

/// Its holder does what only one server may: it watches storage, and sends events and alerts.
const LEAD: &str = "lead";

#[derive(Clone, Default)]
pub struct Leases(Option<Arc<Shared>>);

struct Shared {
    store: Store,
    store_id: String,
    runtime: Arc<Runtime>,
    terms: Terms,
    view: Mutex<View>,
    /// Held from a change in the store until the view has it.
    turn: tokio::sync::Mutex<()>,
}

/// The store, as it was last read.
#[derive(Default)]
struct View {
    /// This server's as a member, and so its term. 0 while it is none.
    id: i64,
    seat: i64,
    members: Vec<Member>,
    holders: BTreeMap<String, i64>,
    has_left: bool,
}

/// A server's part of some work.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Share {
    pub held: BTreeSet<String>,
    /// Those of them that it should bring to an end and release, for another to take.
    pub surplus: BTreeSet<String>,
}

impl Shared {
    fn view(&self) -> MutexGuard<'_, View> {
        self.view.lock().expect("nothing panics under this lock")
    }

    async fn read_holders(&self) -> Result<()> {
        let rows = self.store.query(sql("SELECT name, holder FROM tarn_leases", [])).await?;
        self.view().holders =
            rows.iter().map(|row| Ok((row.text(0)?, row.int(1)?))).collect::<Result<_>>()?;
        Ok(())
    }

    async fn acquire(&self, names: Vec<String>) -> Result<()> {
        let id = self.view().id;
        let rows = names.into_iter().flat_map(|name| [Value::from(name), id.into()]).collect();
        self.store.insert_new("tarn_leases", 2, rows).await?;
        self.read_holders().await
    }

    /// The names after `prefix` that this server holds.
    fn held(&self, prefix: &str) -> BTreeSet<String> {
        let (view, is_valid) = (self.view(), self.runtime.term().is_ok());
        let own = view.holders.iter().filter(|(_, holder)| is_valid && **holder == view.id);
        own.filter_map(|(name, _)| name.strip_prefix(prefix)).map(Into::into).collect()
    }
}

impl Leases {
    pub const LEAD: &str = LEAD;

    /// `None` unless other servers could share it.
    pub fn store_id(&self) -> Option<&str> {
        self.0.as_ref().map(|shared| shared.store_id.as_str())
    }

    /// It is also its term.
    pub(super) fn member_id(&self) -> Option<u64> {
        self.0.as_ref().map(|shared| shared.view().id as u64)
    }

    /// No two members have the same. `None` unless the store can be shared.
    pub fn seat(&self) -> Option<i64> {
        self.0.as_ref().map(|shared| shared.view().seat)
    }

    /// Whether a member had this seat when the store was last read.
    pub fn is_seat_taken(&self, seat: i64) -> bool {
        self.0.iter().any(|shared| shared.view().members.iter().any(|member| member.seat == seat))
    }

    /// The first number after `last` that no other member picks.
    pub fn next_number(&self, last: i64) -> i64 {
        self.seat().map_or(last + 1, |seat| (last / SEATS + 1) * SEATS + seat)
    }

    /// The member that picked a number, if it is another than this one.
    pub fn other_behind(&self, number: i64) -> Option<Member> {
        self.members().into_iter().find(|member| !member.is_this && member.seat == number % SEATS)
    }

    /// None unless the store can be shared.
    pub fn members(&self) -> Vec<Member> {
        self.0.iter().flat_map(|shared| shared.view().members.clone()).collect()
    }

    pub fn is_alone(&self) -> bool {
        self.0.iter().all(|shared| shared.view().members.len() <= 1)
    }

    /// The names after `prefix` that a member holds.
    pub fn held_by(&self, member: &Member, prefix: &str) -> Vec<String> {
        let holders = self.0.iter().flat_map(|shared| shared.view().holders.clone());
        holders
            .filter(|(_, id)| *id == member.id)
            .filter_map(|(name, _)| Some(name.strip_prefix(prefix)?.into()))
            .collect()
    }

    /// While the store is down it stays as it was, since that is when alerts matter.
    pub fn leads(&self) -> bool {
        self.0.iter().map(|shared| shared.view()).all(|view| view.holders.get(LEAD) == Some(&view.id))
    }

    pub fn holds(&self, name: &str) -> bool {
        self.0.iter().all(|shared| {
            let view = shared.view();
            view.holders.get(name) == Some(&view.id) && shared.runtime.term().is_ok()
        })
    }

    /// Takes free ones of `names` until it has an even share, and gives up the others that start with `prefix`. It keeps those that sort first.
    pub async fn share(&self, prefix: &str, names: &BTreeSet<String>) -> Share {
        let Some(shared) = &self.0 else { return Share { held: names.clone(), ..Share::default() } };
        let quota = names.len().div_ceil(shared.view().members.len().max(1));
        let adjust = async {
            self.release(prefix, shared.held(prefix).difference(names)).await?;
            // Another server may have been quicker for the first ones.
            for _ in 0..3 {
                let room = quota.saturating_sub(shared.held(prefix).len());
                let is_free = |name: &String| {
                    shared.runtime.term().is_ok() && !shared.view().holders.contains_key(name)
                };
                let free = Vec::from_iter(
                    names.iter().map(|name| format!("{prefix}{name}")).filter(is_free).take(room),
                );
                if free.is_empty() {
                    break;
                }
                let _turn = shared.turn.lock().await;
                shared.acquire(free).await?;
            }
            Ok::<_, tarn_table::Error>(())
        };
        // A failure shows in the heartbeat, and what is held stays so until that lapses.
        drop(tokio::time::timeout(shared.terms.beat(), adjust).await);
        let held = &shared.held(prefix) & names;
        Share { surplus: held.iter().skip(quota).cloned().collect(), held }
    }

    pub async fn release(&self, prefix: &str, names: impl IntoIterator<Item = &String>) -> Result<()> {
        let Some(shared) = &self.0 else { return Ok(()) };
        for name in Vec::from_iter(names.into_iter().map(|name| format!("{prefix}{name}"))) {
            let (_turn, id) = (shared.turn.lock().await, shared.view().id);
            shared.view().holders.remove(&name);
            let delete =
                sql("DELETE FROM tarn_leases WHERE name = ? AND holder = ?", [name.into(), id.into()]);
            shared.store.transact(vec![delete]).await?;
        }
        Ok(())
    }
}

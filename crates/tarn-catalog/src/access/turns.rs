//! Slows the guessing of passwords. The attempts for one name from one address take turns, and each failure makes the next
//! wait longer, so neither many at once nor hanging up gains anything. Other addresses are not held up.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tarn_table::{Error, ErrorKind, Result};
use tokio::sync::{OwnedMutexGuard, Semaphore};
use tokio::time::{Instant, sleep_until, timeout};

use super::locked;

pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
const PATIENCE: Duration = Duration::from_secs(20);
/// Failures are forgotten after this long without one, and a login is recorded again.
const MEMORY: Duration = Duration::from_secs(300);

type Key = (IpAddr, String);

pub(super) struct Turns {
    all: Mutex<HashMap<Key, Arc<tokio::sync::Mutex<Turn>>>>,
    /// Guesses must leave cores for queries.
    pub(super) hashing: Arc<Semaphore>,
}

impl Default for Turns {
    fn default() -> Self {
        Self { all: Mutex::default(), hashing: Arc::new(Semaphore::new(2)) }
    }
}

#[derive(Default)]
pub(super) struct Turn {
    failures: u32,
    free_at: Option<Instant>,
    /// The digest of what last succeeded, and when. HTTP sends it with each request.
    known: Option<(String, Instant)>,
}

impl Turns {
    pub(super) async fn take(&self, address: IpAddr, name: &str) -> Result<OwnedMutexGuard<Turn>> {
        let turn = {
            let mut all = locked(&self.all);
            if all.len() == all.capacity() {
                all.retain(|_, turn| {
                    Arc::strong_count(turn) > 1 || turn.try_lock().is_ok_and(|turn| turn.matters())
                });
            }
            all.entry((address, name.into())).or_default().clone()
        };
        let wait = async {
            let turn = turn.lock_owned().await;
            if let Some(time) = turn.free_at.filter(|time| *time > Instant::now()) {
                sleep_until(time).await;
            }
            turn
        };
        timeout(PATIENCE, wait).await.map_err(|_| {
            Error::new(ErrorKind::Busy, "too many logins have failed from this address")
                .with_help("try again later")
        })
    }
}

impl Turn {
    fn matters(&self) -> bool {
        self.free_at.iter().chain(self.known.iter().map(|(_, time)| time)).any(|time| time.elapsed() < MEMORY)
    }

    pub(super) fn knows(&self, digest: &str) -> bool {
        self.known.as_ref().is_some_and(|(known, time)| known == digest && time.elapsed() < MEMORY)
    }

    /// Failures still count, or a busy client behind the same proxy would wipe a guesser's out.
    pub(super) fn remember(&mut self, digest: String) {
        self.known = Some((digest, Instant::now()));
    }

    /// Returns when the failure may be told.
    pub(super) fn fail(&mut self) -> Instant {
        let earlier =
            if self.free_at.is_some_and(|time| time.elapsed() < MEMORY) { self.failures } else { 0 };
        self.failures = (earlier + 1).min(10);
        *self.free_at.insert(Instant::now() + LONGEST_PAUSE.min(FIRST_PAUSE * (1 << earlier)))
    }
}

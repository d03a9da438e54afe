//! On whose behalf a request is made.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tarn_table::{Error, ErrorKind, Result};

/// The default is the administrator that whoever holds the warehouse's files is. Jobs and webhooks store their owner as one.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Principal {
    pub(super) user: Option<Arc<Account>>,
    #[serde(skip)]
    pub(super) address: Option<IpAddr>,
    /// A token makes no other credentials, so that it cannot outlive itself.
    #[serde(skip)]
    pub(super) has_token: bool,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Account {
    pub(super) name: String,
    /// A later user of the same name has another.
    pub(super) id: String,
}

impl Principal {
    /// While there are no users, callers on this machine are the administrator, and others are refused.
    pub fn of_caller(address: IpAddr) -> Result<Self> {
        if address.to_canonical().is_loopback() {
            return Ok(Self { address: Some(address), ..Self::default() });
        }
        Err(Error::new(
            ErrorKind::Denied,
            format!("{address} may not connect: the server has no users to log in as"),
        )
        .with_help("create one with tarn sql -w"))
    }

    /// `None` for the holder of the files.
    pub fn user(&self) -> Option<&str> {
        self.user.as_ref().map(|account| account.name.as_str())
    }
}

impl PartialEq for Principal {
    fn eq(&self, other: &Self) -> bool {
        self.user == other.user
    }
}

impl Eq for Principal {}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.user().unwrap_or("admin"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_callers_are_known() {
        let is_known = |address: &str| Principal::of_caller(address.parse().unwrap()).is_ok();
        assert!(["127.0.0.1", "::1", "::ffff:127.0.0.1"].into_iter().all(is_known));
        assert!(!["192.0.2.7", "::ffff:192.0.2.7", "2001:db8::1", "0.0.0.0"].into_iter().any(is_known));
    }
}

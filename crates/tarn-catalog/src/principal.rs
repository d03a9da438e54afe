//! On whose behalf a request is made.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use tarn_table::{Error, ErrorKind, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Principal(Arc<str>);

impl Principal {
    /// There are no users, so callers on this machine are the administrator, and others are refused.
    pub fn of_caller(address: IpAddr) -> Result<Self> {
        if address.to_canonical().is_loopback() {
            return Ok(Self("admin".into()));
        }
        Err(Error::new(
            ErrorKind::Denied,
            format!("{address} may not connect: the server has no users to log in as"),
        )
        .with_help("connect from the server's own machine, or through an SSH tunnel"))
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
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

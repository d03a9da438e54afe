//! Who asks, and by which way.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine as _, alphabet};
use tarn_catalog::{AuditEvent, AuditRecord, Catalog, Credentials, Login, Principal};
use tarn_table::{Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;

use super::Engine;
use crate::locked;

/// Go's Flight client leaves the padding out.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Clone)]
pub(crate) struct Caller {
    /// With the caller's rights. A protocol is given no other.
    pub(crate) catalog: Catalog,
    pub(crate) protocol: &'static str,
    /// Cancels all that this caller has started.
    pub(crate) cancel: CancellationToken,
    /// The caller's own limit, which also holds for writes.
    pub(crate) timeout: Option<Duration>,
    has_refusal_on_record: Arc<AtomicBool>,
}

impl Caller {
    pub(crate) fn principal(&self) -> &Principal {
        self.catalog.principal()
    }

    pub(super) fn audit(&self, text: impl FnOnce() -> String, failure: Option<&Error>) {
        if failure.is_some_and(|error| error.kind() == ErrorKind::Forbidden) {
            self.has_refusal_on_record.store(true, Relaxed);
        }
        self.catalog.audit(|| AuditRecord::new(AuditEvent::Statement, self.protocol, &text(), failure));
    }

    /// For a request that may have been refused before it reached the engine.
    pub(crate) fn audit_if_refused(&self, request: &str, error: &Error) {
        if error.kind() == ErrorKind::Forbidden && !self.has_refusal_on_record.load(Relaxed) {
            self.audit(|| request.into(), Some(error));
        }
    }
}

/// By user: how many queries and loads are queued or running.
#[derive(Default)]
pub(super) struct Shares(Arc<Mutex<HashMap<String, usize>>>);

pub(super) struct Share(Shares, String);

impl Shares {
    pub(super) fn take(&self, caller: &Caller) -> Result<Share> {
        let (user, mut all) = (caller.principal().to_string(), locked(&self.0));
        let count = all.entry(user.clone()).or_default();
        if let Some(most) = caller.catalog.quota().queries.filter(|most| *count >= *most) {
            return Err(Error::new(
                ErrorKind::Busy,
                format!("{user} has as many queries under way as its max-queries of {most} allows"),
            )
            .with_help("nothing was done; try again when one has ended"));
        }
        *count += 1;
        Ok(Share(Self(self.0.clone()), user))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        locked(&self.0.0).entry(std::mem::take(&mut self.1)).and_modify(|count| *count -= 1);
    }
}

impl Engine {
    pub(crate) fn caller(&self, principal: &Principal, protocol: &'static str) -> Caller {
        Caller {
            catalog: self.catalog.acting_as(principal),
            protocol,
            cancel: CancellationToken::new(),
            timeout: None,
            has_refusal_on_record: Arc::default(),
        }
    }

    pub(crate) async fn log_in(
        &self,
        credentials: Credentials,
        address: IpAddr,
        protocol: &'static str,
    ) -> Result<Login> {
        self.catalog.log_in(credentials, address, protocol).await
    }

    pub(crate) async fn check_login(&self, login: &Login) -> Result<()> {
        self.catalog.check_login(login).await
    }

    pub(crate) async fn has_users(&self) -> Result<bool> {
        self.catalog.has_users().await
    }

    /// The salt and the number of iterations. `None` while there are no users.
    pub(crate) async fn scram_parameters(&self, user: &str) -> Result<Option<(String, u32)>> {
        Ok(self.catalog.has_users().await?.then(|| self.catalog.scram_parameters(user)))
    }

    pub(crate) fn accepts_kerberos(&self) -> bool {
        self.name_rules.is_some()
    }

    /// From the value of an `Authorization` header. One that cannot be read counts as none.
    pub(crate) fn credentials(&self, header: Option<&[u8]>) -> Credentials {
        let read = || {
            let (scheme, value) = std::str::from_utf8(header?).ok()?.trim().split_once(' ')?;
            match scheme.to_ascii_lowercase().as_str() {
                "bearer" => Some(Credentials::Token(value.trim().into())),
                "negotiate" => {
                    Some(Credentials::Negotiate(BASE64.decode(value.trim()).ok()?, self.name_rules.clone()?))
                }
                "basic" => {
                    // Python's requests sends Latin-1.
                    let pair = String::from_utf8(BASE64.decode(value.trim()).ok()?).unwrap_or_else(|other| {
                        other.as_bytes().iter().map(|byte| char::from(*byte)).collect()
                    });
                    pair.split_once(':').map(|(user, password)| Credentials::Password {
                        user: user.into(),
                        password: password.into(),
                    })
                }
                _ => None,
            }
        };
        read().unwrap_or(Credentials::None)
    }
}

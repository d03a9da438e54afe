//! Who a caller is, what they may do, and the record of it.
//!
//! A [`Catalog`] acts for one [`Principal`], and checks each thing that it is asked against the rules of that moment. So
//! nothing above it holds a right for longer than one statement or one batch.

mod audit;
mod checks;
mod kerberos;
mod lifecycle;
mod login;
mod name_rules;
mod password;
mod principal;
mod privilege;
mod rights;
mod rules;
mod tokens;
mod turns;

use std::collections::HashMap;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use tarn_table::{Error, ErrorKind, Result};

pub use audit::{AuditEvent, AuditRecord};
pub use checks::Restriction;
pub use kerberos::KerberosLogin;
pub use login::{Credentials, Login};
pub use name_rules::NameRules;
pub use principal::Principal;
pub use privilege::{Column, Object, Privilege};
pub use rules::{Grant, PUBLIC, Quota, RowPolicy, Rules, Token, User};

use crate::{Catalog, Folder};
use principal::Account;
use rights::Rights;

const DOCUMENT: &str = "rules";
const QUARANTINE_SUFFIX: &str = "_quarantine";
/// How long what a Kerberos ticket opens can outlast its principal.
const KERBEROS_MILLIS: i64 = 12 * 3_600_000;
const POLL: Duration = Duration::from_secs(1);
/// Rules from a bucket that are older than this could lack a revoke.
const STALE: Duration = Duration::from_secs(60);

/// What all clones of a catalog share.
#[derive(Default)]
pub(crate) struct Access {
    current: Mutex<Arc<Current>>,
    /// Held while the document is read, so that an older version is never adopted after a newer.
    reading: tokio::sync::Mutex<()>,
    /// Tells one version of the document from another, on a local disk.
    stamp: Mutex<Option<Stamp>>,
    last_read: Mutex<Option<Instant>>,
    turns: turns::Turns,
    trail: audit::Trail,
    changes: tokio::sync::watch::Sender<u64>,
}

/// A file's inode, length and time.
type Stamp = (u64, u64, i64, i64);

#[derive(Default)]
struct Current {
    rules: Arc<Rules>,
    /// By user's name, each worked out when it is first needed.
    users: HashMap<String, (Arc<Account>, OnceLock<Arc<Rights>>)>,
    /// By digest: its user's name, and when it expires.
    tokens: HashMap<String, (String, i64)>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under this lock")
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Error::new(ErrorKind::Internal, cause))?
}

impl Access {
    fn current(&self) -> Arc<Current> {
        locked(&self.current).clone()
    }

    fn adopt(&self, rules: Rules) {
        if *self.current().rules == rules {
            return;
        }
        let (mut users, mut tokens) = (HashMap::new(), HashMap::new());
        for (name, user) in &rules.users {
            users.insert(
                name.clone(),
                (Arc::new(Account { name: name.clone(), id: user.id.clone() }), OnceLock::new()),
            );
            tokens.extend(
                user.tokens.iter().map(|token| (token.digest.clone(), (name.clone(), token.expires_millis))),
            );
        }
        *locked(&self.current) = Arc::new(Current { rules: Arc::new(rules), users, tokens });
        self.changes.send_modify(|count| *count += 1);
    }

    /// `None` for the holder of the files.
    fn rights_of(&self, principal: &Principal) -> Option<Arc<Rights>> {
        let (account, current) = (principal.user.as_ref()?, self.current());
        let known = current.users.get(&account.name).filter(|(known, _)| known.id == account.id);
        Some(
            known
                .map(|(_, rights)| {
                    rights.get_or_init(|| Arc::new(Rights::of(&current.rules, &account.name))).clone()
                })
                .unwrap_or_default(),
        )
    }
}

impl Catalog {
    /// The same warehouse, with the rights of `principal`.
    pub fn acting_as(&self, principal: &Principal) -> Self {
        Self { principal: principal.clone(), ..self.clone() }
    }

    /// For what Tarn does on its own account, once the caller's right has been checked.
    pub fn unrestricted(&self) -> Self {
        self.acting_as(&Principal::default())
    }

    /// The same catalog, which records each change of the rules as `statement`. That must hold no secret.
    pub fn recording(&self, statement: &str) -> Self {
        Self { reason: Some(statement.into()), ..self.clone() }
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    /// To make it the owner of something.
    pub async fn principal_named(&self, name: &str) -> Result<Principal> {
        let id = Arc::unwrap_or_clone(self.rules().await?).user(name)?.id.clone();
        Ok(Principal {
            user: Some(Arc::new(Account { name: name.to_lowercase(), id })),
            ..Principal::default()
        })
    }

    fn access_folder(&self) -> Folder {
        self.own_folder("access")
    }

    /// The caller must show a user only their own part.
    pub async fn rules(&self) -> Result<Arc<Rules>> {
        let _turn = self.access.reading.lock().await;

        let (stamp, folder) = (self.stamp(), self.access_folder());
        let rules = match folder.read::<Rules>(DOCUMENT).await? {
            // A disk that has gone must not leave the server open.
            None if self.access.current().rules.revision > 0 => {
                return Err(Error::new(
                    ErrorKind::Storage,
                    format!("the users and grants in {folder} have gone"),
                )
                .with_help("restore them, or restart the server to run without"));
            }
            rules => rules.unwrap_or_default(),
        };
        self.access.adopt(rules);
        *locked(&self.access.stamp) = stamp;
        *locked(&self.access.last_read) = Some(Instant::now());
        Ok(self.access.current().rules.clone())
    }

    fn stamp(&self) -> Option<Stamp> {
        let file = std::fs::metadata(self.root.on_disk()?.join("_tarn/access/rules.json")).ok()?;
        Some((file.ino(), file.len(), file.mtime(), file.mtime_nsec()))
    }

    /// On a local disk, it has every change that any process has made. In a bucket it is as of the last poll.
    async fn fresh(&self) -> Result<Arc<Current>> {
        let stamp = self.stamp();
        let is_stale = self.root.on_disk().is_none()
            && !self.access.current().users.is_empty()
            && locked(&self.access.last_read).is_none_or(|time| time.elapsed() > STALE);
        if is_stale || stamp != *locked(&self.access.stamp) {
            self.rules().await?;
        }
        Ok(self.access.current())
    }

    pub async fn has_users(&self) -> Result<bool> {
        Ok(!self.fresh().await.map_err(login::unreadable)?.users.is_empty())
    }

    /// Takes up other processes' changes, and stores the audit trail, until it is dropped. `report` hears of each new failure.
    pub async fn follow_access(&self, report: impl Fn(&Error)) {
        let read = || async {
            if self.root.on_disk().is_some() {
                self.fresh().await.map(drop)
            } else {
                self.rules().await.map(drop)
            }
        };
        // Apart, so that a write which stalls does not hold a revoke up.
        tokio::join!(repeat(read, &report), repeat(|| self.store_audit(), &report));
    }

    /// It changes whenever the rules do.
    pub fn watch_rules(&self) -> tokio::sync::watch::Receiver<u64> {
        self.access.changes.subscribe()
    }

    /// For administrators. All of the change is stored, or none.
    pub async fn change_rules<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Rules) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.require(Privilege::Admin)?;
        self.edit_rules(change).await
    }

    async fn edit_rules<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Rules) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (catalog, folder) = (self.clone(), self.access_folder());
        // A caller who leaves must not give the lock up while the document is being replaced.
        let edit = tokio::spawn(async move {
            let is_new = folder.on_disk().filter(|path| !path.exists());
            let _lock = folder.lock().await?;
            // It is not for every user of the machine. An operator's own choice stays.
            is_new
                .into_iter()
                .for_each(|path| drop(std::fs::set_permissions(path, PermissionsExt::from_mode(0o770))));
            let old = catalog.rules().await?;
            let mut rules = Rules::clone(&old);
            let (outcome, mut rules) =
                blocking(move || change(&mut rules).map(|outcome| (outcome, rules))).await?;
            if rules == *old {
                return Ok(outcome);
            }
            let has_administrator =
                |rules: &Rules| rules.users.keys().any(|name| rules.is_administrator(name));
            if catalog.principal.user.is_some() && has_administrator(&old) && !has_administrator(&rules) {
                return Err(Error::invalid("that would leave no administrator")
                    .with_help("make another first, or use tarn sql -w"));
            }
            let now = catalog.runtime.now_millis();
            rules.users.values_mut().for_each(|user| user.tokens.retain(|token| token.expires_millis > now));
            rules.revision += 1;
            folder.write(DOCUMENT, &rules).await?;
            let recorded = catalog.audit_change().await;
            catalog.rules().await?;
            recorded.map(|()| outcome)
        });
        edit.await.map_err(|cause| Error::new(ErrorKind::Internal, cause))?
    }

    /// Gives a scratch warehouse these rules without their secrets, and returns it as this principal has it.
    pub async fn lend_rules(&self, scratch: &Self) -> Result<Self> {
        let mut copy = Arc::unwrap_or_clone(self.rules().await?);
        copy.users.values_mut().for_each(|user| (user.password, user.tokens) = Default::default());
        copy.unbind_columns(&Object::WAREHOUSE);
        scratch.edit_rules(move |rules| Ok(std::mem::replace(rules, copy))).await?;
        Ok(scratch.acting_as(&self.principal))
    }
}

async fn repeat<F: Future<Output = Result<()>>>(step: impl Fn() -> F, report: &impl Fn(&Error)) {
    let mut last_failure = None;
    loop {
        tokio::time::sleep(POLL).await;
        let failure = step().await.err();
        let message = failure.as_ref().map(|error| error.message().to_owned());
        failure.iter().filter(|_| message != last_failure).for_each(report);
        last_failure = message;
    }
}

//! From credentials to a principal. A wrong name and a wrong password get the same answer after the same time.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use tarn_table::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep_until};

use super::password::{Verifier, decoy_salt, digest_of, random_text};
use super::turns::FIRST_PAUSE;
use super::{AuditEvent, AuditRecord, Current, NameRules, Principal, User, blocking, kerberos};
use crate::Catalog;

/// Keeps the digests that are held in memory from being guessed at.
static PEPPER: LazyLock<String> = LazyLock::new(random_text::<16>);
const MAX_NAME_BYTES: usize = 200;

#[non_exhaustive]
pub enum Credentials {
    None,
    /// The password may be one of the user's tokens.
    Password {
        user: String,
        password: String,
    },
    Token(String),
    /// The exchange so far, and the client's proof for it.
    Scram {
        user: String,
        message: Vec<u8>,
        proof: Vec<u8>,
    },
    /// A SPNEGO token, and the rules that name its user.
    Negotiate(Vec<u8>, Arc<NameRules>),
}

#[derive(Clone)]
#[non_exhaustive]
pub struct Login {
    pub principal: Principal,
    /// By which the server proves itself, in SCRAM and SPNEGO.
    pub reply: Option<Vec<u8>>,
    proof: Proof,
}

impl Login {
    /// The same login, shown again from this address.
    pub fn used_from(&self, address: IpAddr) -> Self {
        let principal = Principal { address: Some(address), ..self.principal.clone() };
        Self { principal, reply: None, proof: self.proof.clone() }
    }
}

#[derive(Clone)]
enum Proof {
    NoUsers,
    /// Its stored key.
    Password(String),
    /// Its digest.
    Token(String),
    /// When it ends.
    Kerberos(i64),
}

fn denied(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Denied, cause)
}

/// The cause names the server's files, and the caller is not known yet.
pub(super) fn unreadable(error: Error) -> Error {
    Error::new(error.kind(), "the server cannot read its users; its log has the cause")
}

fn wrong_password() -> Error {
    denied("the user's name or password is wrong")
}

fn login_needed() -> Error {
    denied("a login is needed").with_help("give a user and a password, or a token")
}

/// One login under way.
struct Attempt<'a> {
    catalog: &'a Catalog,
    current: Arc<Current>,
    address: IpAddr,
    /// The name that it claims, once that is known to be a user's. Passwords get typed in its place.
    name: Option<String>,
    /// It repeats a login that has just been recorded.
    is_repeat: bool,
    /// When a failure may be told.
    told_at: Option<Instant>,
}

impl Catalog {
    /// While there are no users, any credentials do on this machine.
    pub async fn log_in(
        &self,
        credentials: Credentials,
        address: IpAddr,
        protocol: &'static str,
    ) -> Result<Login> {
        let current = self.fresh().await.map_err(unreadable)?;
        if current.users.is_empty() {
            return Ok(Login {
                principal: Principal::of_caller(address)?,
                reply: None,
                proof: Proof::NoUsers,
            });
        }
        let (method, event) = match &credentials {
            Credentials::None => ("no credentials", AuditEvent::Refusal),
            Credentials::Password { .. } | Credentials::Scram { .. } => ("password", AuditEvent::Login),
            Credentials::Token(_) => ("token", AuditEvent::Login),
            Credentials::Negotiate(..) => ("Kerberos", AuditEvent::Login),
        };
        let mut attempt =
            Attempt { catalog: self, current, address, name: None, is_repeat: false, told_at: None };
        let outcome = attempt.make(credentials).await;
        if !attempt.is_repeat {
            let method =
                if outcome.as_ref().is_ok_and(|login| login.principal.has_token) { "token" } else { method };
            self.record(
                attempt.name,
                Some(address),
                AuditRecord::new(event, protocol, method, outcome.as_ref().err()),
            );
        }
        if let Some(time) = attempt.told_at {
            sleep_until(time).await;
        }
        outcome
    }

    /// Whether a login still holds: its user is there, and its password or token unchanged.
    pub async fn check_login(&self, login: &Login) -> Result<()> {
        let current = self.fresh().await.map_err(unreadable)?;
        let Some(account) = &login.principal.user else {
            return if current.users.is_empty() { Ok(()) } else { Err(login_needed()) };
        };
        let holds = current.rules.users.get(&account.name).is_some_and(|user| {
            user.id == account.id
                && match &login.proof {
                    Proof::Password(key) => {
                        user.password.as_ref().is_some_and(|password| password.stored_key == *key)
                    }
                    Proof::Token(digest) => self.holder_of(&current, digest).is_some(),
                    Proof::Kerberos(end) => *end > self.runtime.now_millis(),
                    Proof::NoUsers => false,
                }
        });
        holds.then_some(()).ok_or_else(|| {
            denied("the login has ended: its user, password or token has changed or expired")
                .with_help("log in again")
        })
    }

    fn holder_of<'a>(&self, current: &'a Current, digest: &str) -> Option<&'a str> {
        current
            .tokens
            .get(digest)
            .filter(|(_, expiry)| *expiry > self.runtime.now_millis())
            .map(|(name, _)| name.as_str())
    }

    /// The salt and the number of iterations. A name that is no user's has them too.
    pub fn scram_parameters(&self, user: &str) -> (String, u32) {
        let user = self.access.current().user_or_decoy(&user.to_lowercase());
        (user.salt, user.iterations)
    }
}

impl Current {
    /// Without its tokens.
    fn user_or_decoy(&self, name: &str) -> User {
        let Some(user) = self.rules.users.get(name) else {
            // It must outlast a restart as a real one does.
            let secret = self.rules.users.values().map(|user| user.id.as_str()).min().unwrap_or_default();
            let salt = decoy_salt(&format!("{secret}{name}"));
            return User { salt, iterations: Verifier::ITERATIONS, ..User::default() };
        };
        User {
            salt: user.salt.clone(),
            iterations: user.iterations,
            password: user.password.clone(),
            ..User::default()
        }
    }
}

impl Attempt<'_> {
    fn claim(&mut self, name: &str) -> String {
        // No name has a colon, which marks the turns that are not a name's.
        let name = name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_lowercase().replace(':', "\0");
        self.name = self.current.users.contains_key(&name).then(|| name.clone());
        name
    }

    fn admit(&self, name: &str, proof: Proof, reply: Option<Vec<u8>>) -> Result<Login> {
        let (account, _) = self.current.users.get(name).ok_or_else(wrong_password)?;
        let has_token = matches!(proof, Proof::Token(_));
        Ok(Login {
            principal: Principal { user: Some(account.clone()), address: Some(self.address), has_token },
            reply,
            proof,
        })
    }

    async fn make(&mut self, credentials: Credentials) -> Result<Login> {
        let outcome = match credentials {
            Credentials::None => return Err(login_needed()),
            Credentials::Password { user, password } => return self.by_password(&user, password).await,
            Credentials::Scram { user, message, proof } => {
                return self.by_scram(&user, &message, &proof).await;
            }
            Credentials::Token(secret) => self.by_token(digest_of(secret.as_bytes())).await,
            Credentials::Negotiate(token, rules) => self.by_kerberos(token, &rules).await,
        };
        outcome.inspect_err(|_| self.told_at = Some(Instant::now() + FIRST_PAUSE))
    }

    /// A token cannot be guessed, so it does not wait behind wrong passwords.
    async fn by_token(&mut self, digest: String) -> Result<Login> {
        let current = self.current.clone();
        let holder = self
            .catalog
            .holder_of(&current, &digest)
            .ok_or_else(|| denied("the token is wrong, has expired or was dropped"))?;
        let (name, mut turn) =
            (self.claim(holder), self.catalog.access.turns.take(self.address, &format!(":{digest}")).await?);
        self.is_repeat = turn.knows(&digest);
        if !self.is_repeat {
            turn.remember(digest.clone());
        }
        self.admit(&name, Proof::Token(digest), None)
    }

    async fn by_password(&mut self, user: &str, password: String) -> Result<Login> {
        let (name, as_token, turns) =
            (self.claim(user), digest_of(password.as_bytes()), &self.catalog.access.turns);
        if self.catalog.holder_of(&self.current, &as_token) == Some(&name) {
            return self.by_token(as_token).await;
        }
        let stored = self
            .current
            .rules
            .users
            .get(&name)
            .and_then(|user| Some(user.password.as_ref()?.stored_key.clone()));
        let digest =
            digest_of([&PEPPER, stored.as_deref().unwrap_or_default(), &as_token].concat().as_bytes());
        let mut turn = turns.take(self.address, &name).await?;
        self.is_repeat = turn.knows(&digest);
        if !self.is_repeat {
            // One address hashes one guess at a time, whatever the names, and hanging up does not free its place.
            let places = (turns.take(self.address, ":").await?, turns.hashing.clone().acquire_owned().await);
            let user = self.current.user_or_decoy(&name);
            let check = move || {
                let _places = places;
                Ok(Some(Verifier::of(&password, &user)) == user.password)
            };
            if !blocking(check).await? {
                self.told_at = Some(turn.fail());
                return Err(wrong_password());
            }
            turn.remember(digest);
        }
        self.admit(&name, Proof::Password(stored.unwrap_or_default()), None)
    }

    async fn by_scram(&mut self, user: &str, message: &[u8], proof: &[u8]) -> Result<Login> {
        let (name, current) = (self.claim(user), self.current.clone());
        let user = current.rules.users.get(&name);
        for token in user
            .iter()
            .flat_map(|user| &user.tokens)
            .filter(|token| self.catalog.holder_of(&current, &token.digest).is_some())
        {
            if let Some(reply) = token.verifier.answer(message, proof) {
                return self.admit(&name, Proof::Token(token.digest.clone()), Some(reply));
            }
        }
        let mut turn = self.catalog.access.turns.take(self.address, &name).await?;
        match user
            .and_then(|user| user.password.as_ref())
            .and_then(|password| Some((password, password.answer(message, proof)?)))
        {
            Some((password, reply)) => {
                self.admit(&name, Proof::Password(password.stored_key.clone()), Some(reply))
            }
            None => {
                self.told_at = Some(turn.fail());
                Err(wrong_password())
            }
        }
    }

    async fn by_kerberos(&mut self, token: Vec<u8>, rules: &NameRules) -> Result<Login> {
        let accepted = blocking(move || kerberos::accept(&token)).await?;
        let name = rules
            .user_of(&accepted.client, &accepted.realm)
            .map(|name| self.claim(&name))
            .filter(|_| self.name.is_some());
        let name = name.ok_or_else(|| {
            denied(format!("the Kerberos principal {} is no user of this server", accepted.client))
                .with_help("an administrator can create the user, or add a --kerberos-rule")
        })?;
        self.admit(
            &name,
            Proof::Kerberos(self.catalog.runtime.now_millis() + super::KERBEROS_MILLIS),
            accepted.reply,
        )
    }
}

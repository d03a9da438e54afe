//! A user's own credentials: its password, and tokens that expire. Of a token, only digests are stored.

use tarn_table::{Error, ErrorKind, Result};

use super::password::{Verifier, digest_of, random_text};
use super::rules::checked_name;
use super::{Privilege, Token};
use crate::Catalog;

/// By it, scanners of source code can know a token.
const PREFIX: &str = "tarn_";
const MAX_TOKENS: usize = 1000;

impl Catalog {
    /// `user`, or else the caller. Only an administrator may name another.
    fn holder(&self, user: Option<&str>) -> Result<String> {
        let (named, own) = (user.map(str::to_lowercase), self.principal.user());
        if named.as_deref().is_some_and(|named| Some(named) != own) {
            self.require(Privilege::Admin)?;
        }
        named.or(own.map(Into::into)).ok_or_else(|| {
            Error::invalid("no user is logged in").with_help("name one, as in CREATE TOKEN etl FOR ann")
        })
    }

    fn check_not_by_token(&self) -> Result<()> {
        match self.principal.has_token && self.require(Privilege::Admin).is_err() {
            true => Err(Error::new(
                ErrorKind::Forbidden,
                "permission denied: a token cannot make other credentials",
            )
            .with_help("log in with a password or Kerberos")),
            false => Ok(()),
        }
    }

    pub async fn set_password(&self, user: &str, password: Option<String>) -> Result<()> {
        let user = self.holder(Some(user))?;
        self.check_not_by_token()?;
        // Otherwise one who is admitted by Kerberos alone could stay after their principal is closed.
        if !self.rules().await?.users.get(&user).is_some_and(super::User::has_password) {
            self.require(Privilege::Admin)?;
        }
        self.edit_rules(move |rules| rules.user(&user)?.set_password(password.as_deref())).await
    }

    /// Returns the secret, which is never shown again. With no name, one is made up.
    pub async fn create_token(
        &self,
        user: Option<&str>,
        name: Option<&str>,
        lifetime_millis: i64,
    ) -> Result<(String, Token)> {
        let (user, now) = (self.holder(user)?, self.runtime.now_millis());
        self.check_not_by_token()?;
        if lifetime_millis > super::KERBEROS_MILLIS
            && !self.rules().await?.users.get(&user).is_some_and(super::User::has_password)
        {
            self.require(Privilege::Admin).map_err(|error| {
                error.within("without a password, a user's own tokens last at most 12 hours")
            })?;
        }
        let name = checked_name(
            "token",
            &name.map_or_else(|| format!("login_{}", &self.runtime.new_id()[..8]), Into::into),
        )?;
        self.check_audit_room()?;
        self.recording(&format!("CREATE TOKEN {name} FOR {user} EXPIRES IN '{} s'", lifetime_millis / 1000))
            .edit_rules(move |rules| {
                let (holder, secret) = (rules.user(&user)?, format!("{PREFIX}{}", random_text::<32>()));
                holder.tokens.retain(|token| token.expires_millis > now);
                if holder.tokens.iter().any(|token| token.name == name) {
                    return Err(Error::new(
                        ErrorKind::AlreadyExists,
                        format!("{user} already has the token {name}"),
                    ));
                } else if holder.tokens.len() >= MAX_TOKENS {
                    return Err(Error::new(ErrorKind::TooLarge, format!("{user} has {MAX_TOKENS} tokens"))
                        .with_help("use each until it expires, or drop some"));
                }
                let (digest, verifier) = (digest_of(secret.as_bytes()), Verifier::of(&secret, holder));
                let token =
                    Token { name, expires_millis: now.saturating_add(lifetime_millis), digest, verifier };
                holder.tokens.push(token.clone());
                Ok((secret, token))
            })
            .await
    }

    pub async fn drop_token(&self, user: Option<&str>, name: &str) -> Result<()> {
        let (user, name) = (self.holder(user)?, name.to_lowercase());
        self.edit_rules(move |rules| {
            let dropped = rules.user(&user)?.tokens.extract_if(.., |token| token.name == name).count();
            (dropped > 0)
                .then_some(())
                .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("{user} has no token {name}")))
        })
        .await
    }
}

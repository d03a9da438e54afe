//! What is stored of a password: SCRAM-SHA-256's two keys (RFC 5802 and 7677).

use std::num::NonZeroU32;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine as _};
use ring::rand::{SecureRandom, SystemRandom};
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};
use tarn_table::{Error, Result};

use super::User;

const MAX_PASSWORD_BYTES: usize = 1024;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Verifier {
    pub(super) stored_key: String,
    server_key: String,
}

pub(super) fn random_text<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    SystemRandom::new().fill(&mut bytes).expect("the system has random numbers");
    BASE64.encode(bytes)
}

pub(super) fn digest_of(bytes: &[u8]) -> String {
    BASE64.encode(digest::digest(&digest::SHA256, bytes))
}

/// It looks like a real one.
pub(super) fn decoy_salt(seed: &str) -> String {
    BASE64.encode(&digest::digest(&digest::SHA256, seed.as_bytes()).as_ref()[..16])
}

fn sign(key: &[u8], message: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message)
}

impl Verifier {
    /// PostgreSQL's JDBC driver refuses more than 100,000.
    pub(super) const ITERATIONS: u32 = 65_536;

    /// It is slow on purpose.
    pub(super) fn of(password: &str, user: &User) -> Self {
        // As PostgreSQL's clients do, text that SASLprep refuses is taken as it is.
        let password = stringprep::saslprep(password).unwrap_or(password.into());
        let (iterations, mut salted) = (NonZeroU32::new(user.iterations).unwrap_or(NonZeroU32::MIN), [0; 32]);
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            iterations,
            user.salt.as_bytes(),
            password.as_bytes(),
            &mut salted,
        );
        Self {
            stored_key: digest_of(sign(&salted, b"Client Key").as_ref()),
            server_key: BASE64.encode(sign(&salted, b"Server Key")),
        }
    }

    /// The server's signature, if the client's proof is right. Digests are compared, so the time taken tells nothing of use.
    pub(super) fn answer(&self, message: &[u8], proof: &[u8]) -> Option<Vec<u8>> {
        let signature = sign(&BASE64.decode(&self.stored_key).ok()?, message);
        let client_key = Vec::from_iter(proof.iter().zip(signature.as_ref()).map(|(a, b)| a ^ b));
        let server_key = BASE64.decode(&self.server_key).ok()?;
        (proof.len() == 32 && digest_of(&client_key) == self.stored_key)
            .then(|| sign(&server_key, message).as_ref().into())
    }
}

impl User {
    /// With none, it can log in only by Kerberos or a token.
    pub fn set_password(&mut self, password: Option<&str>) -> Result<()> {
        if password.is_some_and(|password| !(1..=MAX_PASSWORD_BYTES).contains(&password.len())) {
            return Err(Error::invalid(format!("a password must have 1 to {MAX_PASSWORD_BYTES} bytes"))
                .with_help("for none, write PASSWORD NULL"));
        }
        self.password = password.map(|password| Verifier::of(password, self));
        Ok(())
    }
}

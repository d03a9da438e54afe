//! Posts JSON to a receiver. No failure repeats the URL, which may hold a token.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ring::hmac;

const MAX_ANSWER_BYTES: usize = 64 << 10;

/// It sets itself up on first use, since loading certificates takes a while.
#[derive(Clone, Default)]
pub struct WebClient(Option<reqwest::Client>);

pub(crate) fn hmac_base64(key: &[u8], message: &str) -> String {
    BASE64_STANDARD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message.as_bytes()))
}

fn describe(cause: reqwest::Error) -> String {
    let cause = cause.without_url();
    let causes = std::iter::successors(Some(&cause as &dyn std::error::Error), |cause| cause.source());
    causes.last().unwrap_or(&cause).to_string()
}

impl WebClient {
    /// What starts a secret in base64.
    pub const SECRET_PREFIX: &str = "whsec_";

    /// Signs as Standard Webhooks specifies. A secret without its prefix is the key itself.
    pub async fn post_signed(
        &mut self,
        url: &str,
        secret: &str,
        id: i64,
        body: String,
    ) -> Result<(), String> {
        let key = secret
            .strip_prefix(Self::SECRET_PREFIX)
            .map_or(Ok(secret.into()), |key| BASE64_STANDARD.decode(key));
        let (key, seconds) = (key.map_err(|_| "its secret is not base64")?, chrono::Utc::now().timestamp());
        let signature = format!("v1,{}", hmac_base64(&key, &format!("{id}.{seconds}.{body}")));
        let headers = [
            ("webhook-id", id.to_string()),
            ("webhook-timestamp", seconds.to_string()),
            ("webhook-signature", signature),
        ];
        self.send(url, &headers, body).await.map(drop)
    }

    /// Returns the start of the answer.
    pub(crate) async fn post(&mut self, url: &str, body: String) -> Result<Vec<u8>, String> {
        let (mut response, mut answer) = (self.send(url, &[], body).await?, Vec::new());
        while answer.len() < MAX_ANSWER_BYTES
            && let Some(chunk) = response.chunk().await.map_err(describe)?
        {
            answer.extend(chunk);
        }
        Ok(answer)
    }

    async fn send(
        &mut self,
        url: &str,
        headers: &[(&str, String)],
        body: String,
    ) -> Result<reqwest::Response, String> {
        let client = match &mut self.0 {
            Some(client) => client,
            none => {
                let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
                none.insert(builder.timeout(Duration::from_secs(15)).build().map_err(describe)?)
            }
        };
        let request = client.post(url).header("content-type", "application/json").body(body);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        let response = request.send().await.map_err(describe)?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => Err(format!("the receiver answered {status}")),
        }
    }
}

//! Where alerts go.

use std::collections::BTreeMap;

use reqwest::Url;
use serde::{Deserialize, Serialize};
use tarn_table::{Error, Result};
use tokio::time::Instant;

const KINDS: [&str; 6] = ["webhook", "alertmanager", "dingtalk", "wecom", "feishu", "email"];

/// Later releases must read it. The URL and the secret may hold `${env:NAME}` and `${file:PATH}`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Channel {
    pub name: String,
    pub kind: String,
    pub url: String,
    /// What signs a request, or the password for e-mail.
    pub secret: Option<String>,
    pub sender: Option<String>,
    pub recipients: Vec<String>,
}

/// A channel's URL and secret with their references read.
pub(super) struct Address {
    pub(super) url: Url,
    pub(super) secret: Option<String>,
    /// What no failure may repeat.
    pub(super) hidden: Vec<String>,
}

impl Channel {
    /// Without the path and the query, where tokens stand.
    pub fn shown_url(&self) -> String {
        match Url::parse(&self.url).ok().filter(Url::has_host) {
            Some(url) => {
                let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
                format!("{}://{}{port}", url.scheme(), url.host_str().unwrap_or_default())
            }
            None if self.url.starts_with("${") && self.url.find('}') == Some(self.url.len() - 1) => {
                self.url.clone()
            }
            None => "****".into(),
        }
    }

    pub(super) fn address(&self) -> Result<Address> {
        let given = [("url", Some(&self.url)), ("secret", self.secret.as_ref())];
        let given = BTreeMap::from_iter(
            given.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.clone()))),
        );
        let (mut resolved, hidden) = tarn_ingest::resolve_secrets(&given)?;
        let schemes = if self.kind == "email" { ["smtp", "smtps"] } else { ["http", "https"] };
        let url = Url::parse(resolved["url"].trim())
            .ok()
            .filter(|url| schemes.contains(&url.scheme()) && url.has_host());
        let url = url.ok_or_else(|| {
            Error::invalid(format!("its url must start with {}://, and name a host", schemes.join(":// or ")))
        })?;
        Ok(Address { url, secret: resolved.remove("secret"), hidden })
    }

    pub(super) fn check(&self) -> Result<()> {
        let check = || match self.kind.as_str() {
            kind if !KINDS.contains(&kind) => Err(Error::invalid(format!("its type cannot be '{kind}'"))
                .with_help(format!("give one of {}", KINDS.join(", ")))),
            "email" => super::mail::check(self, &self.address()?),
            _ if self.sender.is_some() || !self.recipients.is_empty() => {
                Err(Error::invalid("only e-mail has a sender and recipients"))
            }
            "alertmanager" | "wecom" if self.secret.is_some() => {
                Err(Error::invalid(format!("{} takes no secret", self.kind))
                    .with_help("its key or password goes in the url"))
            }
            _ => self.address().map(drop),
        };
        check().map_err(|error| error.within(format!("alert channel {}", self.name)))
    }
}

#[derive(Clone)]
#[non_exhaustive]
pub struct ChannelStatus {
    pub channel: Channel,
    /// Notices that it has yet to take.
    pub waiting: usize,
    pub delivered_millis: Option<i64>,
    /// Why the last attempt failed, if it did.
    pub error: Option<String>,
    pub(super) is_sending: bool,
    /// In a row.
    pub(super) failures: u32,
    pub(super) not_before: Instant,
    pub(super) reminded: Option<Instant>,
    pub(super) client: crate::WebClient,
}

impl ChannelStatus {
    pub(super) fn new(channel: Channel) -> Self {
        Self {
            channel,
            waiting: 0,
            delivered_millis: None,
            error: None,
            is_sending: false,
            failures: 0,
            not_before: Instant::now(),
            reminded: None,
            client: Default::default(),
        }
    }
}

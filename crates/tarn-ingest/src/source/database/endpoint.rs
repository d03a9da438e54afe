//! Where a database is, and how to log in to it.

use std::time::Duration;

use reqwest::Url;
use tarn_table::{Error, ErrorKind, Result};

use super::Vendor;
use crate::source::Options;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tls {
    Disable,
    Prefer,
    Require,
    VerifyAuthority,
    VerifyName,
}

/// PostgreSQL's names, then MySQL's.
const TLS_MODES: [(&str, Tls); 10] = [
    ("disable", Tls::Disable),
    ("prefer", Tls::Prefer),
    ("require", Tls::Require),
    ("verify-ca", Tls::VerifyAuthority),
    ("verify-full", Tls::VerifyName),
    ("disabled", Tls::Disable),
    ("preferred", Tls::Prefer),
    ("required", Tls::Require),
    ("verify_ca", Tls::VerifyAuthority),
    ("verify_identity", Tls::VerifyName),
];

#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) vendor: Vendor,
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) user: String,
    pub(super) password: String,
    pub(super) database: Option<String>,
    pub(super) tls: Tls,
    /// A PEM file.
    pub(super) authority: Option<String>,
}

impl Endpoint {
    pub(super) fn read(vendor: Vendor, options: &mut Options) -> Result<Self> {
        let (host, port) = (options.required("hostname")?, options.number("port")?);
        Self::at(vendor, host, port, options)
    }

    fn at(vendor: Vendor, host: String, port: Option<u16>, options: &mut Options) -> Result<Self> {
        Ok(Self {
            vendor,
            host,
            port: port.unwrap_or(if vendor == Vendor::Postgres { 5432 } else { 3306 }),
            user: options.required("username")?,
            password: options.text("password").unwrap_or_default(),
            database: None,
            tls: options.choice("ssl-mode", &TLS_MODES)?.unwrap_or(Tls::Prefer),
            authority: options.text("ssl-ca"),
        })
    }

    /// The options win over what the URL says.
    pub(super) fn of_url(text: &str, options: &mut Options) -> Result<Self> {
        let refused = || {
            Error::invalid("'url' names no database that Tarn can reach").with_help(
                "write jdbc:postgresql://host/db, jdbc:mysql://host/db, or odbc:DSN=name for any other",
            )
        };
        let url = Url::parse(text.trim_start_matches("jdbc:")).map_err(|_| refused())?;
        let vendor = match url.scheme() {
            "postgresql" | "postgres" => Vendor::Postgres,
            "mysql" | "mariadb" => Vendor::Mysql,
            _ => return Err(refused()),
        };
        let unescape = |text: &str| {
            Some(percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned())
                .filter(|text| !text.is_empty())
        };
        let parameter = |name: &str| {
            url.query_pairs()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value.into_owned())
        };
        let is_set = |name: &str| parameter(name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let implied =
            [("ssl", "verify-full"), ("verifyServerCertificate", "verify-ca"), ("requireSSL", "require")];
        let implied = implied.into_iter().find(|(name, _)| is_set(name)).map(|(_, mode)| mode.into());
        let from_url = [
            ("username", parameter("user").or(unescape(url.username()))),
            ("password", parameter("password").or(url.password().and_then(unescape))),
            ("ssl-mode", parameter("sslmode").or(implied)),
            ("ssl-ca", parameter("sslrootcert")),
        ];
        let given = from_url
            .into_iter()
            .filter_map(|(key, value)| Some((key.into(), options.text(key).or(value)?)))
            .collect();
        let host = url.host_str().ok_or_else(refused)?.trim_matches(['[', ']']).into();
        let endpoint = Self::at(vendor, host, url.port(), &mut Options::plain(&given))?;
        Ok(Self { database: unescape(url.path().trim_start_matches('/')), ..endpoint })
    }

    /// One that may pass. The job tries again.
    pub(super) fn failure(&self, cause: impl std::fmt::Display) -> Error {
        let name = if self.vendor == Vendor::Postgres { "PostgreSQL" } else { "MySQL" };
        Error::new(ErrorKind::Storage, format!("{name} at {}:{}: {cause}", self.host, self.port))
    }

    pub(super) async fn in_time<T>(&self, connecting: impl Future<Output = Result<T>>) -> Result<T> {
        // The clients build in two providers of TLS, and would not choose.
        drop(rustls::crypto::aws_lc_rs::default_provider().install_default());
        let outcome = tokio::time::timeout(CONNECT_TIMEOUT, connecting)
            .await
            .unwrap_or_else(|_| Err(self.failure("it does not answer")));
        outcome.map_err(|error| {
            error.with_help("check that it is up, and the source's host, port, 'username' and 'password'")
        })
    }
}

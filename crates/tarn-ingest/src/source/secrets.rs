//! `${env:NAME}` and `${file:PATH}` in options. They are read when a job starts, and what they hold is never shown.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use tarn_table::{Error, Result};

const MASK: &str = "****";
/// Masking anything shorter would garble messages, and hide nothing.
const SHORTEST: usize = 4;
const MAX_FILE_BYTES: u64 = 1 << 20;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| regex(r"\$\{(env|file):([^}]+)\}"));
/// A password within a URL, a connection string or a JAAS entry.
static EMBEDDED: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?i)://[^/:@]*:([^/?]*)@|\b(?:password|pwd)\s*=\s*(\$\{[^}]*\}|"(?:[^"\\]|\\.)*"|'[^']*'|\{[^}]*\}|[^;&\s]+)"#,
    )
});

fn is_secret(key: &str) -> bool {
    let key = key.to_lowercase();
    [
        "password",
        "secret",
        "token",
        "user-info",
        "user.info",
        "key.pem",
        "secret-key",
        "secret.key",
        "access-key",
        "access.key",
    ]
    .iter()
    .any(|ending| key.ends_with(ending))
}

/// The passwords that stand in `value` itself.
fn literals<'a>(key: &str, value: &'a str) -> Vec<&'a str> {
    let embedded =
        |found: Captures<'a>| Some(found.get(1).or(found.get(2))?.as_str().trim_matches(['"', '\'']));
    let mut found = if is_secret(key) {
        vec![value]
    } else {
        EMBEDDED.captures_iter(value).filter_map(embedded).collect()
    };
    found.retain(|text| {
        !text.is_empty() && REFERENCE.find(text).is_none_or(|found| found.end() != text.len())
    });
    found
}

/// An option's value as it may be shown. A reference stays, and a secret that was spelt out is masked.
pub fn shown_option(key: &str, value: &str) -> String {
    literals(key, value).into_iter().fold(value.into(), |shown: String, secret| shown.replace(secret, MASK))
}

pub fn shown_options(options: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    options.iter().map(|(key, value)| (key.clone(), shown_option(key, value))).collect()
}

/// What `SHOW CREATE` gives is often edited and run again, which must not put the mask in a password's place.
pub(super) fn check_unmasked(options: &BTreeMap<String, String>) -> Result<()> {
    match options.iter().find(|(key, value)| literals(key, value).contains(&MASK)) {
        Some((key, _)) => Err(Error::invalid(format!("'{key}' holds the mask {MASK}, and not its secret"))
            .with_help("give the secret again, or ${env:NAME}")),
        None => Ok(()),
    }
}

pub(super) fn spelt_out(options: &BTreeMap<String, String>) -> Vec<String> {
    options
        .iter()
        .flat_map(|(key, value)| literals(key, value))
        .filter(|secret| secret.len() >= SHORTEST)
        .map(Into::into)
        .collect()
}

pub(crate) fn masked_text(text: &str, secrets: &[String]) -> String {
    secrets.iter().fold(text.into(), |text: String, secret| text.replace(secret, MASK))
}

/// Servers and drivers may repeat what they were given.
pub(crate) fn masked(error: &Error, secrets: &[String]) -> Error {
    let plain = Error::new(error.kind(), masked_text(error.message(), secrets));
    error.help().map(|help| masked_text(help, secrets)).into_iter().fold(plain, Error::with_help)
}

pub(super) fn has_reference(value: &str) -> bool {
    REFERENCE.is_match(value)
}

/// With a stand-in for each reference.
pub(super) fn with_stand_ins(options: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    options.iter().map(|(key, value)| (key.clone(), REFERENCE.replace_all(value, "1").into())).collect()
}

/// The options with their references read, and all that must be masked, longest first.
pub fn resolve(options: &BTreeMap<String, String>) -> Result<(BTreeMap<String, String>, Vec<String>)> {
    let (mut resolved, mut secrets) = (BTreeMap::new(), Vec::new());
    for (key, value) in options {
        let (mut text, mut end) = (String::new(), 0);
        for found in REFERENCE.captures_iter(value) {
            let secret =
                read(&found[1], &found[2]).map_err(|error| error.within(format!("option '{key}'")))?;
            text.extend([&value[end..found.get_match().start()], &secret]);
            end = found.get_match().end();
            secrets.push(secret);
        }
        text.push_str(&value[end..]);
        secrets.extend(literals(key, &text).into_iter().map(Into::into));
        resolved.insert(key.clone(), text);
    }
    secrets.retain(|secret| secret.len() >= SHORTEST);
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    Ok((resolved, secrets))
}

fn read(kind: &str, name: &str) -> Result<String> {
    if kind == "env" {
        let unset = |_| {
            Error::invalid(format!("the variable {name} is not set"))
                .with_help("set it where tarn serve runs")
        };
        return std::env::var(name).map_err(unset);
    }
    let text = std::fs::File::open(name).and_then(|file| std::io::read_to_string(file.take(MAX_FILE_BYTES)));
    Ok(text.map_err(|cause| Error::io(format!("read {name}"), cause))?.trim_end_matches(['\r', '\n']).into())
}

#[cfg(test)]
mod tests {
    use super::shown_option;

    #[test]
    fn secrets_are_masked_and_references_are_not() {
        for (key, value, shown) in [
            ("password", "hunter2", "****"),
            ("password", "${env:PW}", "${env:PW}"),
            ("avro-confluent.basic-auth.user-info", "ann:${file:/run/pw}", "ann:${file:/run/pw}"),
            ("url", "postgres://ann:p@ss@db:5432/shop", "postgres://ann:****@db:5432/shop"),
            (
                "url",
                "jdbc:mysql://db:3306/shop?password=hunter2&ssl=1",
                "jdbc:mysql://db:3306/shop?password=****&ssl=1",
            ),
            ("url", "jdbc:mysql://db/shop?password=a@b", "jdbc:mysql://db/shop?password=****"),
            ("url", "odbc:DSN=db2;PWD={a;b};UID=ann", "odbc:DSN=db2;PWD=****;UID=ann"),
            (
                "properties.sasl.jaas.config",
                r#"M required password="x y";"#,
                r#"M required password="****";"#,
            ),
            ("properties.sasl.jaas.config", r#"M password="${env:PW}";"#, r#"M password="${env:PW}";"#),
            ("avro-confluent.url", "http://registry:8081", "http://registry:8081"),
        ] {
            assert_eq!(shown_option(key, value), shown);
        }
    }
}

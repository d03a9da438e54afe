//! Lists in pages. A page's token is its last item's key, so what is added or dropped meanwhile shifts nothing.

use axum::Json;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

const PAGE: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Listing {
    max_results: usize,
    page_token: String,
    pub(super) database_name_pattern: String,
    #[serde(alias = "viewNamePattern", alias = "partitionNamePattern")]
    pub(super) table_name_pattern: String,
    pub(super) tag_name_prefix: String,
    pub(super) table_type: String,
}

pub(super) struct Page<T> {
    pub(super) items: Vec<T>,
    next: Option<String>,
}

impl Listing {
    pub(super) fn page<T>(&self, mut items: Vec<T>, key: impl Fn(&T) -> String) -> Page<T> {
        items.retain(|item| self.page_token.is_empty() || key(item) > self.page_token);
        items.sort_by_cached_key(&key);
        let size = if self.max_results == 0 { PAGE } else { self.max_results.min(PAGE) };
        let next = (items.len() > size).then(|| key(&items[size - 1]));
        items.truncate(size);
        Page { items, next }
    }

    /// A page of the names that match.
    pub(super) fn names(&self, mut names: Vec<String>, pattern: &str) -> Page<String> {
        let matches = like(pattern);
        names.retain(|name| matches(name));
        self.page(names, String::clone)
    }
}

impl<T> Page<T> {
    pub(super) fn answer(&self, field: &str, items: impl serde::Serialize) -> Json<Value> {
        Json(json!({field: items, "nextPageToken": self.next}))
    }
}

/// Only `%` is a wildcard, as in Paimon. An empty pattern matches everything.
pub(super) fn like(pattern: &str) -> impl Fn(&str) -> bool + use<> {
    let parts: Vec<_> = pattern.split('%').map(|part| regex::escape(&part.replace("\\_", "_"))).collect();
    let (is_empty, regex) = (pattern.is_empty(), Regex::new(&format!("(?s)^{}$", parts.join(".*"))));
    move |name| is_empty || regex.as_ref().is_ok_and(|regex| regex.is_match(name))
}

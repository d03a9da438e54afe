//! Apache Ranger's policies, as its export and its REST API give them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tarn_table::{Error, Result};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Policy {
    pub(super) name: String,
    service: String,
    zone_name: String,
    pub(super) is_enabled: Option<bool>,
    pub(super) service_type: Option<String>,
    pub(super) is_deny_all_else: bool,
    pub(super) validity_schedules: Vec<Value>,
    pub(super) conditions: Vec<Value>,
    pub(super) additional_resources: Vec<Value>,
    pub(super) resources: BTreeMap<String, Resource>,
    pub(super) policy_items: Vec<Item>,
    pub(super) deny_policy_items: Vec<Item>,
    pub(super) allow_exceptions: Vec<Item>,
    pub(super) data_mask_policy_items: Vec<Item>,
    pub(super) row_filter_policy_items: Vec<Item>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Resource {
    pub(super) values: Vec<String>,
    pub(super) is_excludes: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Item {
    pub(super) accesses: Vec<Access>,
    pub(super) users: Vec<String>,
    pub(super) groups: Vec<String>,
    pub(super) roles: Vec<String>,
    pub(super) conditions: Vec<Value>,
    pub(super) delegate_admin: bool,
    pub(super) data_mask_info: Mask,
    pub(super) row_filter_info: Filter,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Access {
    #[serde(rename = "type")]
    pub(super) kind: String,
    pub(super) is_allowed: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Mask {
    pub(super) data_mask_type: String,
    pub(super) value_expr: String,
    pub(super) condition_expr: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Filter {
    pub(super) filter_expr: String,
}

/// Some of Ranger's releases write `null` where others leave a field out.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

pub(super) fn read(text: &str) -> Result<Vec<Policy>> {
    let refuse = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("this is not an export of Ranger's policies: {cause}"))
            .with_help("export the Hive service as JSON")
    };
    let mut all: Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|cause| refuse(&cause))?;
    drop_nulls(&mut all);
    let policies = if all.is_array() {
        &all
    } else {
        all.get("policies").ok_or_else(|| refuse(&"it has no \"policies\""))?
    };
    let policies = Vec::<Policy>::deserialize(policies).map_err(|cause| refuse(&cause))?;
    // Ranger judges a table by the policies of one service and one zone.
    let mut places = policies
        .iter()
        .filter(|policy| policy.service_type.as_deref().is_none_or(|kind| kind == "hive"))
        .map(|policy| (&policy.service, &policy.zone_name));
    match places.next() {
        Some(first) if places.any(|other| other != first) => {
            Err(Error::invalid("the export has the policies of several Hive services or security zones")
                .with_help("export one at a time"))
        }
        _ => Ok(policies),
    }
}

const PATTERN_MARKS: [char; 4] = ['*', '?', '{', '$'];

impl Policy {
    /// At one level: the names, where `None` is all. Or else why they cannot be listed.
    pub(super) fn names(&self, level: &str) -> std::result::Result<Vec<Option<&str>>, String> {
        match self.resources.get(level) {
            None => Ok(vec![None]),
            Some(resource) if resource.is_excludes => Err(format!("it excludes some of its {level}s")),
            Some(resource) if resource.values.iter().any(|value| value == "*") => Ok(vec![None]),
            Some(resource) => match resource.values.iter().find(|value| value.contains(PATTERN_MARKS)) {
                Some(pattern) => Err(format!("the {level} '{pattern}' is a pattern")),
                None => Ok(resource.values.iter().map(|value| Some(value.as_str())).collect()),
            },
        }
    }

    /// Why nothing of it can be carried over, if that is so.
    pub(super) fn obstacle(&self) -> Option<String> {
        let other =
            self.resources.keys().find(|level| !["database", "table", "column"].contains(&level.as_str()));
        Some(match () {
            () if let Some(kind) = self.service_type.as_ref().filter(|kind| *kind != "hive") => {
                format!("it is for a service of the type {kind}")
            }
            () if let Some(level) = other => format!("Tarn has no grants on a {level}"),
            () if !self.resources.contains_key("database") || !self.additional_resources.is_empty() => {
                "it has no one list of databases".into()
            }
            () if !self.validity_schedules.is_empty() => "it holds only at certain times".into(),
            () if !self.conditions.is_empty() => "it has conditions".into(),
            () => ["database", "table", "column"].iter().find_map(|level| self.names(level).err())?,
        })
    }

    /// Whether it may cover any of this database, table and column, where `None` is all. In doubt, it does.
    pub(super) fn may_cover(&self, names: [Option<&str>; 3]) -> bool {
        let is_on_tables = self.resources.contains_key("tag")
            || self.resources.contains_key("database") && !self.resources.contains_key("udf");
        let covers = |(level, name): (&str, Option<&str>)| match (
            self.resources.get(level),
            name.map(str::to_lowercase),
        ) {
            (Some(resource), Some(name)) if !resource.is_excludes => {
                resource.values.iter().map(|value| value.to_lowercase()).any(|value| {
                    value.find(PATTERN_MARKS).map_or(value == name, |at| name.starts_with(&value[..at]))
                })
            }
            _ => true,
        };
        is_on_tables
            && (!self.additional_resources.is_empty()
                || ["database", "table", "column"].into_iter().zip(names).all(covers))
    }
}

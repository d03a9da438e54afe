//! The function that folds each column of an `aggregation` table, or of a sequence group.

use std::sync::Arc;

use tarn_format::{Field, TypeKind};

use super::options::{Stored, split_list};
use super::support::lacking;
use crate::runtime::Extensions;
use crate::{Error, MergeFunction, Result};

const NAMES: [&str; 14] = [
    "sum",
    "product",
    "min",
    "max",
    "bool_and",
    "bool_or",
    "last_value",
    "last_non_null_value",
    "first_value",
    "first_non_null_value",
    "listagg",
    "collect",
    "merge_map",
    "nested_update",
];

#[derive(Debug)]
pub(crate) struct Aggregator {
    pub(crate) name: String,
    pub(crate) function: Function,
    pub(crate) ignores_retractions: bool,
}

#[derive(Debug)]
pub(crate) enum Function {
    Sum,
    Product,
    /// Also `bool_and`.
    Min,
    /// Also `bool_or`.
    Max,
    Last,
    LastNonNull,
    First,
    FirstNonNull,
    Join {
        delimiter: String,
        distinct: bool,
    },
    Collect(Collection),
    Custom(Arc<dyn MergeFunction>),
}

/// How the elements of arrays or maps are put together.
#[derive(Debug)]
pub(crate) enum Collection {
    /// All are kept, and a retraction takes one copy.
    Bag,
    /// Each value once, sorted.
    Set,
    /// ROWs or map entries, where the newer replaces one that is equal in these members.
    Keyed(Vec<usize>),
    /// ROWs, of which a retraction takes every copy.
    Rows,
}

impl Aggregator {
    /// The name that the options give this column's function, if any.
    pub(super) fn name_for<'a>(stored: Stored<'a>, field: &Field) -> Option<&'a str> {
        stored
            .text(&format!("fields.{}.aggregate-function", field.name))
            .or(stored.text("fields.default-aggregate-function"))
    }

    pub(super) fn new(
        name: &str,
        field: &Field,
        stored: Stored<'_>,
        extensions: &Extensions,
    ) -> Result<Self> {
        let option = |setting: &str| format!("fields.{}.{setting}", field.name);
        let kind = &field.data_type.kind;
        let is_number = kind.exact_digits().is_some() || matches!(kind, TypeKind::Float | TypeKind::Double);
        let distinct = stored.flag(&option("distinct"))? == Some(true);
        if let Some(key) =
            ["count-limit", "nested-sequence-field"].map(option).iter().find(|key| stored.text(key).is_some())
        {
            return Err(lacking(&format!("'{key}'")));
        }
        let function = match (name, kind) {
            ("sum", _) if is_number => Function::Sum,
            ("product", _) if is_number => Function::Product,
            ("bool_and", TypeKind::Boolean) => Function::Min,
            ("bool_or", TypeKind::Boolean) => Function::Max,
            ("min", _) if !kind.is_nested() => Function::Min,
            ("max", _) if !kind.is_nested() => Function::Max,
            ("last_value", _) => Function::Last,
            ("last_non_null_value", _) => Function::LastNonNull,
            ("first_value", _) => Function::First,
            ("first_non_null_value" | "first_not_null_value", _) => Function::FirstNonNull,
            ("listagg", TypeKind::VarChar(_)) => {
                let delimiter = stored.0.get(&option("list-agg-delimiter")).map_or(",".into(), String::clone);
                Function::Join { delimiter, distinct }
            }
            ("collect", TypeKind::Array(_)) => {
                Function::Collect(if distinct { Collection::Set } else { Collection::Bag })
            }
            ("merge_map", TypeKind::Map(..)) => Function::Collect(Collection::Keyed(vec![0])),
            ("nested_update", TypeKind::Array(element)) if let TypeKind::Row(members) = &element.kind => {
                let position = |name: &str| {
                    members.iter().position(|member| member.name == name).ok_or_else(|| {
                        Error::invalid(format!(
                            "option '{}': {} has no member {name}",
                            option("nested-key"),
                            field.name
                        ))
                    })
                };
                let key: Vec<usize> = split_list(stored.text(&option("nested-key")).unwrap_or_default())
                    .map(position)
                    .collect::<Result<_>>()?;
                Function::Collect(if key.is_empty() { Collection::Rows } else { Collection::Keyed(key) })
            }
            _ if !NAMES.contains(&name)
                && !kind.is_nested()
                && let Some(function) = extensions.merge_functions.get(name) =>
            {
                Function::Custom(function.clone())
            }
            _ => {
                let known = || NAMES.into_iter().chain(extensions.merge_functions.keys().map(String::as_str));
                let error = Error::unsupported(format!(
                    "the aggregate function {name} for the {kind} column {} is not supported",
                    field.name
                ));
                return Err(match known().any(|known| known == name) {
                    true => error.with_help("give the column a type that the function takes"),
                    false => error
                        .with_help(format!(
                            "this build of Tarn has {}",
                            known().collect::<Vec<_>>().join(", ")
                        ))
                        .with_suggestion(name, known()),
                });
            }
        };
        Ok(Self {
            name: name.into(),
            function,
            ignores_retractions: stored.flag(&option("ignore-retract"))?.unwrap_or(false),
        })
    }

    /// Whether rows that carry event times give one result in any order of arrival.
    pub(crate) fn commutes(&self) -> bool {
        match &self.function {
            Function::Sum
            | Function::Product
            | Function::Min
            | Function::Max
            | Function::Last
            | Function::Collect(Collection::Set) => true,
            Function::Custom(function) => function.commutes(),
            _ => false,
        }
    }

    pub(crate) fn accumulates(&self) -> bool {
        matches!(self.function, Function::Sum | Function::Product | Function::Collect(_))
            && !self.ignores_retractions
    }

    pub(crate) fn adds_up(&self) -> bool {
        matches!(self.function, Function::Sum | Function::Product)
    }

    pub(crate) fn takes_retractions(&self) -> bool {
        self.ignores_retractions
            || matches!(
                self.function,
                Function::Sum
                    | Function::Product
                    | Function::Last
                    | Function::LastNonNull
                    | Function::Collect(_)
            )
    }

    /// Whether folding a retraction into its neighbours could hide it from the key's older rows.
    pub(super) fn must_see_retractions(&self) -> bool {
        match self.function {
            // A fold of retractions alone gives a NULL, which these two would take for a value.
            Function::Last | Function::First => self.ignores_retractions,
            Function::LastNonNull | Function::Product | Function::Collect(_) => !self.ignores_retractions,
            _ => false,
        }
    }
}

//! What can be granted, and on what.

use std::fmt;

use serde::{Deserialize, Serialize};
use tarn_table::{Field, same_name};

use crate::TableName;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Privilege {
    Select,
    Insert,
    Update,
    Delete,
    Create,
    Alter,
    Drop,
    Maintain,
    Jobs,
    ReadFiles,
    WriteFiles,
    Locations,
    Secrets,
    Connect,
    Monitor,
    Audit,
    Admin,
}

impl Privilege {
    /// What `ALL` stands for.
    pub const ON_DATA: &[Self] = &[
        Self::Select,
        Self::Insert,
        Self::Update,
        Self::Delete,
        Self::Create,
        Self::Alter,
        Self::Drop,
        Self::Maintain,
        Self::Jobs,
    ];
    /// These are granted on no object.
    pub const ON_SERVER: &[Self] = &[
        Self::ReadFiles,
        Self::WriteFiles,
        Self::Locations,
        Self::Secrets,
        Self::Connect,
        Self::Monitor,
        Self::Audit,
        Self::Admin,
    ];

    pub fn takes_columns(self) -> bool {
        matches!(self, Self::Select | Self::Insert | Self::Update)
    }
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ReadFiles => f.write_str("READ FILES"),
            Self::WriteFiles => f.write_str("WRITE FILES"),
            other => f.write_str(&format!("{other:?}").to_uppercase()),
        }
    }
}

/// The warehouse, a database, or a table, view or source. Its names are in lower case.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Object {
    pub(super) database: Option<String>,
    pub(super) table: Option<String>,
}

impl Object {
    pub const WAREHOUSE: Self = Self { database: None, table: None };

    pub fn database(name: &str) -> Self {
        Self { database: Some(name.to_lowercase()), table: None }
    }

    pub fn names(&self) -> (Option<&str>, Option<&str>) {
        (self.database.as_deref(), self.table.as_deref())
    }

    /// Whether the other is this, or lies in it.
    pub fn holds(&self, other: &Self) -> bool {
        (self.database.is_none() || self.database == other.database)
            && (self.table.is_none() || self.table == other.table)
    }

    pub(super) fn parent(&self) -> Option<Self> {
        self.database
            .as_ref()
            .map(|database| Self { database: self.table.as_ref().map(|_| database.clone()), table: None })
    }
}

impl From<&TableName> for Object {
    fn from(name: &TableName) -> Self {
        Self { table: Some(name.table().to_lowercase()), ..Self::database(name.database()) }
    }
}

/// As `GRANT` spells it.
impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database.as_deref().unwrap_or("*"), self.table.as_deref().unwrap_or("*"))
    }
}

/// A rule follows its column by id, so that it holds after a rename and in the table's past.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub(super) name: String,
    /// `None` if its table did not exist, or has been dropped since.
    pub(super) id: Option<i32>,
}

impl Column {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), id: None }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn is(&self, field: &Field) -> bool {
        self.id.map_or_else(|| same_name(&self.name, &field.name), |id| id == field.id)
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.id.zip(other.id).map_or_else(|| same_name(&self.name, &other.name), |(own, other)| own == other)
    }
}

impl From<&Field> for Column {
    fn from(field: &Field) -> Self {
        Self { name: field.name.clone(), id: Some(field.id) }
    }
}

//! The columns and partitions of a Hive table, going by its files, and how they fit the table that takes them.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use chrono::NaiveDate;
use tarn_table::{Error, Field, ForeignFile, Result, Table, TableDefinition, TypeKind, conform, same_name};

use super::folder::{Folder, SourceFile};

const CREATE_FIRST: &str = "create the table first, with the columns that Hive gives it";

pub(super) struct Shape {
    /// Without the partition columns. The newest file gives their order and spelling.
    columns: Vec<Field>,
    /// The widest of the files that have no column names.
    positions: Vec<Field>,
    /// Why the types cannot be told from the files.
    conflict: Option<Error>,
    pub(super) rows: u64,
}

impl Shape {
    /// Reads every footer, so a damaged file is found before anything is made.
    pub(super) fn of(folder: &Folder) -> Result<Self> {
        let mut shape = Self { columns: Vec::new(), positions: Vec::new(), conflict: None, rows: 0 };
        for source in folder.files.iter().rev() {
            let file = ForeignFile::open(&source.path)?;
            shape.rows += file.rows();
            let names = Vec::from_iter(file.columns().map(|field| &field.name));
            if let Some(twice) =
                (1..names.len()).find(|at| names[..*at].iter().any(|name| same_name(name, names[*at])))
            {
                return Err(Error::invalid(format!(
                    "{} has two columns called {}",
                    source.path.display(),
                    names[twice]
                ))
                .with_help("write it again with names that differ in more than case"));
            }
            let known = if file.is_positional() { &mut shape.positions } else { &mut shape.columns };
            if let Err(error) = file.widen(known) {
                shape.conflict.get_or_insert(error.within(source.path.display()).with_help(CREATE_FIRST));
            }
        }
        shape
            .columns
            .retain(|field| !folder.partition_columns.iter().any(|name| same_name(name, &field.name)));
        Ok(shape)
    }

    pub(super) fn definition(&mut self, folder: &Folder) -> Result<TableDefinition> {
        self.conflict.take().map_or(Ok(()), Err)?;
        let mut columns = match (&self.columns[..], &self.positions[..]) {
            ([], []) => {
                return Err(Error::invalid("it holds no file that has columns").with_help(CREATE_FIRST));
            }
            (columns, []) | ([], columns) => columns.to_vec(),
            _ => {
                return Err(Error::invalid("some of its ORC files name their columns, and some do not")
                    .with_help(CREATE_FIRST));
            }
        };
        for (position, name) in folder.partition_columns.iter().enumerate() {
            let values = || folder.files.iter().filter_map(|file| file.partition[position].as_deref());
            let all = |is_one: fn(&str) -> bool| values().next().is_some() && values().all(is_one);
            let kind = if all(is_spelt_as::<i32>) {
                TypeKind::Int
            } else if all(is_spelt_as::<i64>) {
                TypeKind::BigInt
            } else if all(is_spelt_as::<NaiveDate>) {
                TypeKind::Date
            } else {
                TypeKind::STRING
            };
            columns.push(Field::new(0, name, kind.nullable()));
        }
        let mut definition = TableDefinition::new(columns);
        definition.partition_by.clone_from(&folder.partition_columns);
        Ok(definition)
    }

    /// Returns what the user should know.
    pub(super) fn check_fit(&self, folder: &Folder, table: &Table) -> Result<Vec<String>> {
        folder.partition_columns.iter().try_for_each(|name| table.column(name).map(drop))?;
        let own = data_columns(folder, table);
        if self.positions.len() > own.len() {
            return Err(Error::invalid(format!(
                "its ORC files have {} columns, and the table {}",
                self.positions.len(),
                own.len()
            ))
            .with_help("they have no names, so the table must list them all, in their order"));
        }
        let lacks = |fields: &[&Field], field: &Field| {
            !fields.iter().any(|other| same_name(&other.name, &field.name))
        };
        let stored = Vec::from_iter(&self.columns);
        let unused =
            Vec::from_iter(stored.iter().filter(|field| lacks(&own, field)).map(|field| field.name.as_str()));
        let unfilled = own[self.positions.len()..].iter().filter(|field| lacks(&stored, field));
        let (unused, unfilled) =
            (unused.join(", "), Vec::from_iter(unfilled.map(|field| field.name.as_str())).join(", "));
        Ok(match (unused.as_str(), unfilled.as_str()) {
            ("", "") if own.first().is_some_and(|first| first.name == "_col0") => {
                vec!["the files do not name their columns; ALTER TABLE ... RENAME COLUMN does".into()]
            }
            ("", "") => Vec::new(),
            ("", _) => vec![format!("no file has {unfilled}, which are NULL")],
            (_, "") => vec![format!("the table has no {unused}, which are left out")],
            _ => {
                return Err(Error::invalid(format!("no file has {unfilled}, and the table has no {unused}"))
                    .with_help(
                        "give the columns the names that they have in the files, and rename them afterwards",
                    ));
            }
        })
    }
}

/// So `007` stays text.
fn is_spelt_as<T: std::str::FromStr + ToString>(text: &str) -> bool {
    text.parse::<T>().is_ok_and(|value| value.to_string() == text)
}

/// The table's columns whose values are in the files, and not in the names of folders.
pub(super) fn data_columns<'a>(folder: &Folder, table: &'a Table) -> Vec<&'a Field> {
    let is_stored =
        |field: &&Field| !folder.partition_columns.iter().any(|name| same_name(name, &field.name));
    table.schema().fields.iter().filter(is_stored).collect()
}

/// What a file's folders say, each as one row of its column's type.
pub(super) fn folder_columns(
    folder: &Folder,
    file: &SourceFile,
    table: &Table,
) -> Result<Vec<(String, ArrayRef)>> {
    let column = |(name, value): (&String, &Option<String>)| {
        let field = &table.schema().fields[table.column(name)?];
        let text: ArrayRef = Arc::new(StringArray::from(vec![value.as_deref()]));
        let value = conform(&text, &field.data_type.kind)
            .map_err(|error| error.within(format!("partition column {name}")))?;
        Ok((field.name.clone(), value))
    };
    folder.partition_columns.iter().zip(&file.partition).map(column).collect()
}

//! Paimon's schema changes as Tarn's.

use serde::Deserialize;
use tarn_table::{DataType, Error, Field, Result, SchemaChange, TableSchema, same_name};

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum Change {
    SetOption {
        key: String,
        value: String,
    },
    RemoveOption {
        key: String,
    },
    UpdateComment {
        comment: Option<String>,
    },
    AddColumn {
        field_names: Vec<String>,
        data_type: DataType,
        comment: Option<String>,
        #[serde(rename = "move")]
        place: Option<Move>,
    },
    RenameColumn {
        field_names: Vec<String>,
        new_name: String,
    },
    DropColumn {
        field_names: Vec<String>,
    },
    UpdateColumnComment {
        field_names: Vec<String>,
        new_comment: Option<String>,
    },
    UpdateColumnDefaultValue {
        field_names: Vec<String>,
        new_default_value: Option<String>,
    },
    UpdateColumnType {
        field_names: Vec<String>,
        new_data_type: DataType,
        #[serde(default)]
        keep_nullability: bool,
    },
    UpdateColumnPosition {
        #[serde(rename = "move")]
        place: Move,
    },
    UpdateColumnNullability {
        field_names: Vec<String>,
        new_nullability: bool,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Move {
    field_name: String,
    reference_field_name: Option<String>,
    #[serde(rename = "type")]
    kind: String,
}

impl Move {
    fn translate(self, path: Vec<String>, schema: &TableSchema) -> Result<SchemaChange> {
        let others = || {
            schema
                .fields
                .iter()
                .map(|field| field.name.clone())
                .filter(|name| !same_name(name, &self.field_name))
        };
        let after = match (self.kind.to_uppercase().as_str(), &self.reference_field_name) {
            ("FIRST", _) => None,
            ("AFTER", Some(other)) => Some(other.clone()),
            ("LAST", _) if path.len() == 1 => others().next_back(),
            ("BEFORE", Some(other)) if path.len() == 1 && others().any(|name| same_name(&name, other)) => {
                others().take_while(|name| !same_name(name, other)).last()
            }
            _ => return Err(Error::invalid(format!("column {} cannot be moved there", self.field_name))),
        };
        Ok(SchemaChange::Move(path, after))
    }
}

impl Change {
    pub(super) fn translate(self, schema: &TableSchema) -> Result<Vec<SchemaChange>> {
        Ok(match self {
            Self::SetOption { key, value } => vec![SchemaChange::Option(key, Some(value))],
            Self::RemoveOption { key } => vec![SchemaChange::Option(key, None)],
            Self::UpdateComment { comment } => vec![SchemaChange::Option("comment".into(), comment)],
            Self::AddColumn { field_names, data_type, comment, place } => {
                let (name, parent) =
                    field_names.split_last().ok_or_else(|| Error::invalid("the new column has no name"))?;
                let add = SchemaChange::Add(
                    parent.to_vec(),
                    Field { description: comment, ..Field::new(0, name, data_type) },
                );
                [add]
                    .into_iter()
                    .chain(place.map(|place| place.translate(field_names, schema)).transpose()?)
                    .collect()
            }
            Self::RenameColumn { field_names, new_name } => vec![SchemaChange::Rename(field_names, new_name)],
            Self::DropColumn { field_names } => vec![SchemaChange::Drop(field_names)],
            Self::UpdateColumnComment { field_names, new_comment } => {
                vec![SchemaChange::Comment(field_names, new_comment)]
            }
            Self::UpdateColumnDefaultValue { field_names, new_default_value } => {
                vec![SchemaChange::Default(field_names, new_default_value)]
            }
            Self::UpdateColumnType { field_names, new_data_type, keep_nullability } => {
                let nullable = (!keep_nullability)
                    .then(|| SchemaChange::Nullable(field_names.clone(), new_data_type.nullable));
                [SchemaChange::Widen(field_names, new_data_type.kind)].into_iter().chain(nullable).collect()
            }
            Self::UpdateColumnPosition { place } => {
                let path = vec![place.field_name.clone()];
                vec![place.translate(path, schema)?]
            }
            Self::UpdateColumnNullability { field_names, new_nullability } => {
                vec![SchemaChange::Nullable(field_names, new_nullability)]
            }
        })
    }
}

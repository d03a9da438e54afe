//! What manifests say about a column's values.

use tarn_format::{DataFile, Datum, ManifestFile, Stats, TableSchema, TypeKind};

use crate::definition::Layout;

/// Each part is `None` where unknown.
#[derive(Debug, Clone, Default)]
pub(crate) struct Bounds {
    pub(crate) min: Option<Datum>,
    pub(crate) max: Option<Datum>,
    pub(crate) nulls: Option<u64>,
    pub(crate) rows: Option<u64>,
    /// The value itself, and not some writer's statistics of it.
    pub(crate) is_exact: bool,
}

impl Bounds {
    pub(crate) fn exactly(value: Option<Datum>) -> Self {
        Self {
            nulls: Some(value.is_none().into()),
            rows: Some(1),
            min: value.clone(),
            max: value,
            is_exact: true,
        }
    }

    pub(crate) fn all_null(&self) -> bool {
        self.nulls.is_some() && self.nulls == self.rows
    }

    /// Statistics that cannot be decoded only cost the chance to skip.
    fn from_stats(stats: &Stats, field: usize, kind: &TypeKind, rows: Option<u64>) -> Self {
        Self {
            min: stats.min.get(field, kind).ok().flatten(),
            max: stats.max.get(field, kind).ok().flatten(),
            nulls: stats.null_counts.get(field).and_then(|nulls| u64::try_from((*nulls)?).ok()),
            rows,
            is_exact: false,
        }
    }
}

/// Whether values of the stored type compare as they would once converted to the present one.
pub(crate) fn compares_alike(stored: &TypeKind, present: &TypeKind) -> bool {
    use TypeKind::*;
    stored == present
        || matches!((stored, present), (Char(from) | VarChar(from), VarChar(to)) if from <= to)
        || matches!((stored, present), (TinyInt | SmallInt | Int, BigInt) | (TinyInt | SmallInt, Int))
}

pub(crate) fn partition_bounds(layout: &Layout, manifest: &ManifestFile, column: usize) -> Bounds {
    match layout.partition.iter().position(|partition| *partition == column) {
        Some(field) => Bounds::from_stats(&manifest.partition_stats, field, layout.kind(column), None),
        None => Bounds::default(),
    }
}

/// `written_with` is the schema that the file's statistics follow.
pub(crate) fn file_bounds(
    layout: &Layout,
    written_with: &TableSchema,
    file: &DataFile,
    column: usize,
) -> Bounds {
    let id = layout.schema.fields[column].id;
    let Some(position) = written_with.fields.iter().position(|field| field.id == id) else {
        return Bounds { nulls: Some(file.row_count), rows: Some(file.row_count), ..Bounds::default() };
    };
    let stored = &written_with.fields[position];
    let kind = &stored.data_type.kind;
    let located = match (layout.key.iter().position(|key| *key == column), &file.value_stats_columns) {
        (Some(field), _) => {
            Some((&file.key_stats, field)).filter(|(stats, _)| field < stats.min.field_count())
        }
        (None, None) => Some((&file.value_stats, position)),
        (None, Some(covered)) => {
            covered.iter().position(|name| *name == stored.name).map(|field| (&file.value_stats, field))
        }
    };
    // ORC's timestamp statistics depend on the writer's time zone.
    let zoned =
        file.name.ends_with(".orc") && matches!(kind, TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_));
    match located {
        // A nested column's null count may be that of its members.
        Some((stats, field)) if compares_alike(kind, layout.kind(column)) && !zoned && !kind.is_nested() => {
            Bounds::from_stats(stats, field, kind, Some(file.row_count))
        }
        _ => Bounds::default(),
    }
}

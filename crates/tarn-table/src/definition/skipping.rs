//! The options that help queries to skip data: indexes, and the order of an append table's rows.
//!
//! A table is correct without any of them. So what another engine set, and we cannot follow, is passed
//! over; the same setting is refused when it is made here.

use serde::{Deserialize, Serialize};
use tarn_format::{IndexKind, TableSchema};

use super::find_columns;
use super::options::{Stored, split_list};
use crate::{Error, Result};

const CLUSTERING: &str = "clustering.columns";
/// Each needs a few of a position's 64 bits.
const MAX_CLUSTERED_COLUMNS: usize = 16;

/// How rows are put in order by several columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Curve {
    /// By the first column, then the second.
    Order,
    ZOrder,
    Hilbert,
}

impl Curve {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Order => "order",
            Self::ZOrder => "zorder",
            Self::Hilbert => "hilbert",
        }
    }

    /// `None` for `auto`.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let curves = [Self::Order, Self::ZOrder, Self::Hilbert];
        match curves.into_iter().find(|curve| curve.name().eq_ignore_ascii_case(text)) {
            None if !text.eq_ignore_ascii_case("auto") => {
                Err(Error::invalid(format!("'{text}' is not a way to order rows"))
                    .with_help("give order, zorder or hilbert")
                    .with_suggestion(text, curves.map(Self::name)))
            }
            found => Ok(found),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Clustering {
    pub(crate) columns: Vec<usize>,
    pub(crate) curve: Curve,
}

impl Clustering {
    /// Without a curve, it is the one that Java Paimon picks for so many columns.
    pub(crate) fn new(schema: &TableSchema, place: &str, names: &str, curve: Option<Curve>) -> Result<Self> {
        let refuse =
            |cause: String, help: &str| Err(Error::invalid(format!("{place}: {cause}")).with_help(help));
        if !schema.primary_keys.is_empty() {
            return refuse(
                "the files of a table with a primary key are sorted by that key".into(),
                "to filter on other columns, set 'file-index.bitmap.columns' or 'file-index.bloom-filter.columns'",
            );
        }
        let columns = find_columns(schema, place, split_list(names))?;
        if let Some(field) = columns
            .iter()
            .map(|column| &schema.fields[*column])
            .find(|field| field.data_type.kind.is_nested())
        {
            return refuse(
                format!("{} is {}, which has no order", field.name, field.data_type.kind),
                "name columns of scalar types",
            );
        }
        let curve = match columns.len() {
            1 => Curve::Order,
            2..5 => curve.unwrap_or(Curve::ZOrder),
            5..=MAX_CLUSTERED_COLUMNS => curve.unwrap_or(Curve::Hilbert),
            count => {
                return refuse(
                    format!("{count} columns are named"),
                    &format!("name 1 to {MAX_CLUSTERED_COLUMNS} columns"),
                );
            }
        };
        Ok(Self { columns, curve })
    }

    /// How the names of files in this order start, by which a later compaction knows them.
    pub(crate) fn file_kind(&self, schema: &TableSchema) -> String {
        let ids: Vec<String> =
            self.columns.iter().map(|column| schema.fields[*column].id.to_string()).collect();
        format!("data-{}_{}", self.curve.name(), ids.join("_"))
    }
}

#[derive(Debug)]
pub(crate) struct Skipping {
    /// By ascending column.
    pub(crate) file_indexes: Vec<(usize, IndexKind)>,
    /// A file's indexes go into its manifest entry up to this size.
    pub(crate) embedded_bytes: usize,
    pub(crate) reads_indexes: bool,
    /// By table position: the share of false positives of the column's Parquet bloom filter.
    pub(crate) parquet_blooms: Vec<Option<f64>>,
    pub(crate) clustering: Option<Clustering>,
}

impl Skipping {
    pub(super) fn parse(schema: &TableSchema) -> Self {
        let stored = Stored(&schema.options);
        let mut file_indexes: Vec<_> =
            schema.options.keys().flat_map(|key| file_indexes(schema, key)).flatten().collect();
        file_indexes.sort_by_key(|(column, _)| *column);
        file_indexes.dedup();
        let parquet_bloom = |name: &str| {
            let setting = |setting: &str| {
                let key = format!("parquet.bloom.filter.{setting}");
                stored.text(&format!("{key}#{name}")).or(stored.text(&key))
            };
            setting("enabled")?
                .eq_ignore_ascii_case("true")
                .then(|| setting("fpp").and_then(share).unwrap_or(0.01))
        };
        Self {
            file_indexes,
            embedded_bytes: stored
                .text("file-index.in-manifest-threshold")
                .and_then(crate::parse_size)
                .unwrap_or(500),
            reads_indexes: !matches!(stored.flag("file-index.read.enabled"), Ok(Some(false))),
            parquet_blooms: schema.fields.iter().map(|field| parquet_bloom(&field.name)).collect(),
            clustering: clustering(schema).ok().flatten(),
        }
    }
}

/// Refuses the option `key`, which has just been set, if it would be passed over.
pub(super) fn check(schema: &TableSchema, key: &str) -> Result<()> {
    if key.starts_with("clustering.") {
        clustering(schema)?;
    }
    let list = column_option(key)
        .and_then(|(before, ..)| before.starts_with("file-index.").then(|| format!("{before}columns")));
    file_indexes(schema, list.as_deref().unwrap_or(key)).into_iter().try_for_each(|index| index.map(drop))
}

/// Whether the option's value lists columns to index or to cluster by.
pub(super) fn lists_columns(key: &str) -> bool {
    key == CLUSTERING || indexed_kind(key).is_some()
}

/// What stands before and after the column's name in an option about its index.
pub(super) fn column_option(key: &str) -> Option<(&str, &str, &str)> {
    if key.starts_with("parquet.bloom.filter.") {
        return key.find('#').map(|at| (&key[..=at], &key[at + 1..], ""));
    }
    let (column, _) = key.strip_prefix("file-index.")?.split_once('.')?.1.rsplit_once('.')?;
    let end = key.rfind('.')?;
    Some((&key[..end - column.len()], column, &key[end..]))
}

fn indexed_kind(key: &str) -> Option<&str> {
    key.strip_prefix("file-index.")?.strip_suffix(".columns")
}

fn share(text: &str) -> Option<f64> {
    text.parse().ok().filter(|share| 0.0 < *share && *share < 1.0)
}

fn clustering(schema: &TableSchema) -> Result<Option<Clustering>> {
    let stored = Stored(&schema.options);
    let Some(names) = stored.text(CLUSTERING) else { return Ok(None) };
    let curve = stored
        .text("clustering.strategy")
        .map_or(Ok(None), Curve::parse)
        .map_err(|error| error.within("option 'clustering.strategy'"))?;
    Clustering::new(schema, &format!("option '{CLUSTERING}'"), names, curve).map(Some)
}

/// Those that the option `key` lists.
fn file_indexes(schema: &TableSchema, key: &str) -> Vec<Result<(usize, IndexKind)>> {
    let stored = Stored(&schema.options);
    let Some((kind, names)) = indexed_kind(key).zip(stored.text(key)) else { return Vec::new() };
    let place = format!("option '{key}'");
    let index = |name: &str| {
        let column = find_columns(schema, &place, [name])?[0];
        let field = &schema.fields[column];
        let setting = |setting: &str| format!("file-index.{kind}.{}.{setting}", field.name);
        let index = match kind {
            "bitmap" => IndexKind::Bitmap,
            "bloom-filter" => IndexKind::BloomFilter {
                items: stored.count(&setting("items"))?.map(|items| items as u32),
                false_positives: stored
                    .get(&setting("fpp"), "a share between 0 and 1", share)?
                    .unwrap_or(0.01),
            },
            _ => {
                return Err(Error::unsupported(format!("setting '{key}' is not supported"))
                    .with_help("use 'file-index.bitmap.columns' or 'file-index.bloom-filter.columns'"));
            }
        };
        if !index.takes(&field.data_type.kind) {
            return Err(Error::invalid(format!(
                "{place}: Paimon has no {kind} index for {}, which is {}",
                field.name, field.data_type.kind
            ))
            .with_help(format!(
                "for a number or text, set 'parquet.bloom.filter.enabled#{}' = 'true'",
                field.name
            )));
        }
        Ok((column, index))
    };
    match split_list(names).map(index).collect::<Vec<_>>() {
        none if none.is_empty() => {
            vec![Err(Error::invalid(format!("{place} names no column")).with_help("remove it with RESET"))]
        }
        indexes => indexes,
    }
}

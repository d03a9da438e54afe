//! Tables' shapes from `pg_catalog`, and what lies between two of them.

use std::collections::HashMap;

use tarn_table::Result;

use super::values::lake_type;
use super::{Session, string};
use crate::source::database::shape::{Column, Difference, Fault, Shape};

/// The log has no generated columns. A domain is read as its base type, and an array by its elements.
const COLUMNS: &str = "
SELECT n.nspname, c.relname, c.oid, c.relfilenode, c.relnatts, c.relkind, c.relreplident,
       a.attname, a.attnum, a.atttypid, a.atttypmod, a.xmin, a.atthasdef OR a.atthasmissing OR a.attidentity <> '' OR t.typtype = 'd',
       format_type(a.atttypid, a.atttypmod), b.oid, CASE WHEN b.typcategory = 'A' THEN b.typelem ELSE 0 END,
       CASE WHEN t.typtype = 'd' THEN t.typtypmod ELSE a.atttypmod END,
       (SELECT k.place FROM pg_index i, unnest(i.indkey) WITH ORDINALITY k (number, place)
        WHERE i.indrelid = c.oid AND i.indimmediate AND k.number = a.attnum AND k.place <= i.indnkeyatts
          AND CASE c.relreplident WHEN 'i' THEN i.indisreplident WHEN 'n' THEN false ELSE i.indisprimary END)
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = ''
JOIN pg_type t ON t.oid = a.atttypid
JOIN pg_type b ON b.oid = CASE WHEN t.typtype = 'd' THEN t.typbasetype ELSE t.oid END
WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.relpersistence = 'p'
  AND n.nspname NOT IN ('pg_catalog', 'information_schema')";

/// For each of those tables, the ones that hold its rows: itself, or its partitions. Of each: its name; whether the
/// log can tell its rows apart; whether its key has a generated column; and whether it has rows and was made apart.
const LEAVES: &str = "
SELECT coalesce(pg_partition_root(l.oid)::oid, l.oid), l.oid, l.oid::regclass, l.relreplident = 'f' OR i.indrelid IS NOT NULL,
       EXISTS (SELECT FROM pg_attribute a, unnest(i.indkey) WITH ORDINALITY k (number, place)
               WHERE a.attrelid = l.oid AND a.attnum = k.number AND k.place <= i.indnkeyatts AND a.attgenerated <> ''),
       CASE WHEN h.xmin::text <> t.xmin::text THEN pg_relation_size(l.oid) > 0 END
FROM pg_class l
JOIN pg_type t ON t.oid = l.reltype
LEFT JOIN pg_inherits h ON h.inhrelid = l.oid AND l.relispartition
LEFT JOIN pg_index i ON i.indrelid = l.oid AND i.indimmediate
  AND CASE l.relreplident WHEN 'i' THEN i.indisreplident WHEN 'n' THEN false ELSE i.indisprimary END
WHERE l.relkind = 'r' AND l.relpersistence = 'p' AND l.oid >= 16384";

/// A type and its modifier as one number.
pub(super) fn wire(type_id: i64, modifier: i64) -> i64 {
    type_id << 32 | modifier & 0xffff_ffff
}

pub(super) async fn shapes(session: &mut Session, only: Option<(&str, &str)>) -> Result<Vec<Shape>> {
    let filter = only.map_or(String::new(), |(schema, name)| {
        format!("AND n.nspname = {} AND c.relname = {}", string(schema), string(name))
    });
    let rows = session.query(&format!("{COLUMNS} {filter} ORDER BY c.oid, a.attnum")).await?;
    let number = |text: &String| text.parse::<i64>().unwrap_or_default();
    let mut leaves = HashMap::<String, Vec<Vec<String>>>::new();
    let of_table = rows.first().filter(|_| only.is_some()).map_or(String::new(), |row| {
        format!("AND coalesce(pg_partition_root(l.oid)::oid, l.oid) = {}::oid", number(&row[2]))
    });
    session
        .query(&format!("{LEAVES} {of_table} ORDER BY l.oid"))
        .await?
        .into_iter()
        .for_each(|leaf| leaves.entry(leaf[0].clone()).or_default().push(leaf));
    let fault = |leaf: &Vec<String>| match (&*leaf[3], &*leaf[4]) {
        (_, "t") => Some(Fault::GeneratedKey),
        ("f", _) => Some(Fault::NoIdentity(leaf[2].clone())),
        _ => None,
    };
    let column = |row: &Vec<String>| Column {
        id: number(&row[8]),
        wire: wire(number(&row[9]), number(&row[10])),
        version: number(&row[11]),
        has_default: row[12] == "t",
        ..Column::new(
            &row[7],
            lake_type(number(&row[14]), number(&row[15]), number(&row[16])).nullable(),
            &row[13],
        )
    };
    let shape = |rows: &[Vec<String>]| {
        let (first, mut key) = (&rows[0], Vec::from_iter(rows.iter().filter(|row| !row[17].is_empty())));
        key.sort_by_key(|row| number(&row[17]));
        let leaves = leaves.get(&first[2]).into_iter().flatten();
        let is_unkeyed = key.is_empty() && first[6] != "f";
        let own_fault = is_unkeyed.then(|| Fault::NoIdentity(format!("{}.{}", first[0], first[1])));
        Shape {
            schema: first[0].clone(),
            name: first[1].clone(),
            columns: rows.iter().map(column).collect(),
            key: key.into_iter().map(|row| row[7].clone()).collect(),
            id: number(&first[2]),
            file: number(&first[3]),
            columns_ever: number(&first[4]),
            is_partitioned: first[5] == "p",
            fault: leaves.clone().find_map(fault).or(own_fault),
            partitions: leaves
                .filter(|leaf| leaf[0] != leaf[1])
                .map(|leaf| (number(&leaf[1]), leaf[5] == "t"))
                .collect(),
        }
    };
    Ok(rows.chunk_by(|a, b| a[2] == b[2]).map(shape).collect())
}

pub(super) fn compare(old: &Shape, new: &Shape) -> Difference {
    let mut difference = Difference::default();
    let by_id = |shape: &Shape, id| shape.columns.iter().position(|column| column.id == id);
    let key_ids = |shape: &Shape| {
        Vec::from_iter(shape.key.iter().map(|name| shape.column(name).map(|column| column.id)))
    };
    if old.id != new.id {
        return Difference { rows_changed: true, ..difference };
    }
    let brings_rows =
        |(id, has_rows): &(i64, bool)| *has_rows && old.partitions.iter().all(|known| known.0 != *id);
    difference.rows_changed = key_ids(old) != key_ids(new) || new.partitions.iter().any(brings_rows);
    difference.dropped = old
        .columns
        .iter()
        .filter(|column| by_id(new, column.id).is_none())
        .map(|column| column.name.clone())
        .collect();
    let added = new.columns.iter().filter(|column| by_id(old, column.id).is_none()).count() as i64;
    // A column that came and went in between may have had a new one's name, and its values would pass for that one's.
    let has_lost_columns = !difference.dropped.is_empty() || added != new.columns_ever - old.columns_ever;
    for column in &new.columns {
        let is_explained = match by_id(old, column.id).map(|position| &old.columns[position]) {
            None => {
                !column.has_default
                    && !has_lost_columns
                    && old.file == new.file
                    && old.column(&column.name).is_none()
            }
            Some(before) => {
                difference
                    .renamed
                    .extend((before.name != column.name).then(|| (before.name.clone(), column.name.clone())));
                // ALTER TYPE computes new values by rewriting the table, and a partitioned one has no file to show that.
                let may_be_rewritten =
                    old.file != new.file || new.is_partitioned && before.wire != column.wire;
                !(may_be_rewritten && before.version != column.version)
                    && (before.name == column.name || old.column(&column.name).is_none())
            }
        };
        difference.unexplained.extend((!is_explained).then(|| column.name.clone()));
    }
    difference
}

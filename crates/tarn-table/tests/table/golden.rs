//! Tables that Java Paimon wrote.

use std::path::Path;

use serde_json::Value;
use tarn_table::{Comparison, Predicate, Storage, Table, datum_at};
use tarn_testkit::{assert_same_rows, json_lines, json_rows, shared};

use crate::support::{rows, runtime, try_read};

pub(crate) async fn open(golden: &Path, name: &str) -> tarn_table::Result<Table> {
    Table::open(name, Storage::local(golden.join("warehouse/golden.db").join(name))?, runtime()).await
}

/// As text, 0.0 and -0.0 differ.
fn same_text(a: &Value, b: &Value) -> bool {
    let [a, b] = [a, b].map(Value::to_string);
    a == b
}

fn readable(golden: &Path) -> Vec<(String, Vec<Value>)> {
    let names = golden
        .join("warehouse/golden.db")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let tables: Vec<_> = names
        .map(|name| (json_lines(&golden.join(format!("expected/{name}.jsonl"))), name))
        .map(|(rows, name)| (name, rows))
        .collect();
    assert!(tables.len() >= 18);
    tables
}

#[tokio::test]
async fn tables_read_as_java_reads_them() {
    let Some(golden) = shared("golden") else { return };
    for (name, expected) in readable(&golden) {
        assert_same_rows(&rows(&open(&golden, &name).await.unwrap()).await, &expected, &name);
    }
}

#[tokio::test]
async fn each_column_reads_alone_and_filters_by_its_own_values() {
    let Some(golden) = shared("golden") else { return };
    for (name, expected) in readable(&golden) {
        let table = open(&golden, &name).await.unwrap();
        for (column, field) in table.schema().fields.iter().enumerate() {
            let context = format!("{name}.{}", field.name);
            let batches: Vec<_> = futures::TryStreamExt::try_collect(
                table.scan().project(vec![column]).stream().await.unwrap(),
            )
            .await
            .unwrap();
            let alone: Vec<Value> =
                expected.iter().map(|row| serde_json::json!({&field.name: row[&field.name]})).collect();
            assert_same_rows(&json_rows(&batches), &alone, &context);

            for batch in batches.iter().take(2) {
                let sample = batch.slice(batch.num_rows() / 2, 1);
                let value = json_rows(std::slice::from_ref(&sample))[0][&field.name].clone();
                let filter = match datum_at(sample.column(0), 0) {
                    Some(datum) => Predicate::Compare(column, Comparison::Equal, datum),
                    None if value.is_null() => Predicate::IsNull(column),
                    None => continue,
                };
                let matching: Vec<Value> =
                    expected.iter().filter(|row| same_text(&row[&field.name], &value)).cloned().collect();
                assert_same_rows(
                    &try_read(table.scan().filter(filter)).await.unwrap(),
                    &matching,
                    &format!("{context} = {value}"),
                );
            }
        }
    }
}

#[tokio::test]
async fn changelogs_read_as_java_reads_them() {
    use tarn_table::{SnapshotId, Version};
    let Some(golden) = shared("golden") else { return };
    for name in ["pk_aggregation_lookup", "pk_changelog_input_v09", "pk_changelog_lookup"] {
        let (table, mut found) = (open(&golden, name).await.unwrap(), Vec::new());
        for snapshot in table.snapshots().await.unwrap() {
            let changelog = table
                .changelog(&Version::Snapshot(SnapshotId(snapshot.id.0 - 1)), &Version::Snapshot(snapshot.id))
                .await
                .unwrap();
            for mut row in json_rows(&futures::TryStreamExt::try_collect::<Vec<_>>(changelog).await.unwrap())
            {
                (row["_kind"], row["_snapshot"]) =
                    (row.as_object_mut().unwrap().remove("rowkind").unwrap(), snapshot.id.0.into());
                found.push(row);
            }
        }
        assert_eq!(found, json_lines(&golden.join(format!("expected/{name}.changelog.jsonl"))), "{name}");
    }
}

#[tokio::test]
async fn javas_tables_are_sound_and_its_tags_and_branch_read() {
    let Some(golden) = shared("golden") else { return };
    for (name, _) in readable(&golden) {
        let checked = open(&golden, &name).await.unwrap().check().await.unwrap();
        assert!(checked.files > 0 && checked.problems.is_empty(), "{name}: {checked:?}");
    }
    assert_tags_and_branch(&golden, &open(&golden, "pk_tags").await.unwrap()).await;
}

pub(crate) async fn assert_tags_and_branch(golden: &Path, table: &Table) {
    let tag = async |name: &str| table.at(&tarn_table::Version::Named(name.into())).await.unwrap();
    for (past, name) in [
        (tag("v1").await, "tag-v1"),
        (tag("v2").await, "tag-v2"),
        (table.branch("fix").await.unwrap(), "branch-fix"),
    ] {
        assert_same_rows(
            &rows(&past).await,
            &json_lines(&golden.join(format!("expected/pk_tags.{name}.jsonl"))),
            name,
        );
        assert_eq!(past.writer().is_ok(), name == "branch-fix");
    }
}

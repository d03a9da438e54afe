//! Erased rows are in no file, and all other history reads as before.

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use futures::TryStreamExt;
use serde_json::{Value, json};
use tarn_table::{Erased, Result, RowTest, SchemaChange, Table, Version};
use tarn_testkit::{Fault, json_rows};

use crate::support::{Lake, commit, rows};

/// Both sort last, so that statistics and key ranges hold them. Few entries leave manifests uncompressed.
const KEY: &str = "zz-key";
const SECRET: &str = "zz-secret";

async fn erase(table: &Table) -> Result<Erased> {
    let test = |table: &Table| {
        let column = table.column("email")?;
        let matches = move |rows: &RecordBatch| {
            Ok(BooleanArray::from_unary(rows.column(column).as_string_view(), |email| email == SECRET))
        };
        Ok(vec![RowTest::new(vec![column], matches)])
    };
    table.erase(&test, false).await
}

async fn with_history(key: &str, options: &[(&str, &str)]) -> Lake {
    let lake = Lake::new();
    let options = [&[("file.compression", "none"), ("snapshot.num-retained.max", "7")], options].concat();
    let table = lake.create("id STRING; email STRING; gone INT", key, &options).await;
    let row = |id: &str, email: &str| json!({"id": id, "email": email, "gone": 1});
    commit(&table, &[row("a", "a1"), row(KEY, SECRET), row("zzz", "z1")]).await;
    table.create_tag("first", None, false).await.unwrap();
    table.create_branch("fix", Some("first")).await.unwrap();
    commit(&table.branch("fix").await.unwrap(), &[row("b", "b1"), row(KEY, SECRET)]).await;
    commit(&table, &[row("zzz", "z2"), row(KEY, SECRET)]).await;
    table.compact(None).await.unwrap();
    let table = table.alter(vec![SchemaChange::Drop(vec!["gone".into()])]).await.unwrap();
    // The key's newest row no longer matches, and goes all the same.
    commit(
        &table,
        &[
            json!({"id": "a", "email": "a2"}),
            json!({"id": KEY, "email": if key.is_empty() { SECRET } else { "changed" }}),
        ],
    )
    .await;
    commit(&table, &[json!({"id": "zzz", "email": "z3"})]).await;
    lake
}

/// The rows of every snapshot, tag and branch, and the changelog.
async fn everything(lake: &Lake) -> Vec<Vec<Value>> {
    let table = lake.open().await;
    let snapshots = table.snapshots().await.unwrap();
    let mut all = vec![rows(&table.branch("fix").await.unwrap()).await];
    for version in
        snapshots.iter().map(|snapshot| Version::Snapshot(snapshot.id)).chain([Version::Tag("first".into())])
    {
        all.push(rows(&table.at(&version).await.unwrap()).await);
    }
    if table.has_changelog() {
        let changelog =
            table.changelog(&Version::Snapshot(snapshots[0].id), &Version::Time(i64::MAX)).await.unwrap();
        all.push(json_rows(&changelog.try_collect::<Vec<_>>().await.unwrap()));
    }
    all
}

fn without_key(mut all: Vec<Vec<Value>>) -> Vec<Vec<Value>> {
    all.iter_mut().for_each(|rows| rows.retain(|row| row["id"] != KEY));
    all
}

async fn traces(lake: &Lake) -> Vec<String> {
    let holds = |bytes: &[u8]| {
        [KEY, SECRET].iter().any(|text| bytes.windows(text.len()).any(|window| window == text.as_bytes()))
    };
    lake.files()
        .await
        .into_iter()
        .filter(|(path, bytes)| holds(bytes) || holds(path.as_bytes()))
        .map(|(path, _)| path)
        .collect()
}

#[tokio::test]
async fn erased_values_are_in_no_file_and_other_history_stays() {
    let tables: [(&str, &[_]); 5] = [
        ("id", &[("bucket", "1"), ("changelog-producer", "input")]),
        ("id", &[("bucket", "-1"), ("deletion-vectors.enabled", "true"), ("changelog-producer", "lookup")]),
        ("id", &[("bucket", "2"), ("merge-engine", "partial-update")]),
        ("id", &[("partition", "email")]),
        ("", &[]),
    ];
    for (key, options) in tables {
        let lake = with_history(key, options).await;
        let before = everything(&lake).await;
        assert!(traces(&lake).await.iter().any(|path| path.contains("manifest")));

        let table = lake.open().await;
        let receipt = erase(&table).await.unwrap();
        assert_eq!(
            (receipt.keys, &receipt.tags[..], &receipt.branches[..]),
            ((!key.is_empty()).then_some(1), &["first".into()][..], &["fix".into()][..])
        );
        assert_eq!(traces(&lake).await, [""; 0], "{options:?}");
        assert_eq!(everything(&lake).await, without_key(before), "{options:?}");
        assert!(table.check().await.unwrap().problems.is_empty());
        assert_eq!(table.remove_orphan_files(Some(i64::MAX), true).await.unwrap(), []);
        assert_eq!(erase(&table).await.unwrap().stored_rows, 0);
    }
}

#[tokio::test]
async fn a_dynamic_bucket_forgets_the_hash_of_an_erased_key() {
    let lake = with_history("id", &[("bucket", "-1")]).await;
    let largest_index = async || {
        lake.files()
            .await
            .into_iter()
            .filter(|(path, _)| path.contains("/index/"))
            .map(|(_, bytes)| bytes.len() / 4)
            .max()
    };
    assert_eq!(largest_index().await, Some(4));
    erase(&lake.open().await).await.unwrap();
    assert_eq!(largest_index().await, Some(3));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_erasure_that_dies_at_any_request_is_finished_by_a_rerun() {
    let start = with_history(
        "id",
        &[("bucket", "1"), ("deletion-vectors.enabled", "true"), ("changelog-producer", "lookup")],
    )
    .await;
    let (before, after) = (everything(&start).await, without_key(everything(&start).await));
    for request in (0..).step_by(3) {
        let lake = start.fork().await;
        let table = lake.open().await;
        lake.store.fail_at(request, Fault::ALL[request % 2]);
        let outcome = erase(&table).await;
        if !lake.store.restart() {
            assert!(outcome.is_ok() && request > 100);
            break;
        }
        for ((found, before), after) in
            everything(&lake).await.iter().zip(&before).zip(&after).take(before.len() - 1)
        {
            assert!(found == before || found == after, "at {request}");
        }
        erase(&lake.open().await).await.unwrap();
        assert_eq!(
            (traces(&lake).await, everything(&lake).await),
            (Vec::new(), after.clone()),
            "at {request}"
        );
    }
}

/// As when the condition's subquery reads the table itself.
#[tokio::test]
async fn an_interrupted_erasure_is_reported_and_finished_whatever_the_rerun_matches() {
    let start = with_history("", &[]).await;
    let mut interruptions = 0;
    for request in (0..).step_by(7) {
        let lake = start.fork().await;
        let table = lake.open().await;
        lake.store.fail_at(request, Fault::ALL[0]);
        drop(erase(&table).await);
        if !lake.store.restart() {
            break;
        }
        if !lake.paths("erasure.json").await.is_empty() {
            let table = lake.open().await;
            assert!(table.check().await.unwrap().problems[0].message().contains("unfinished"));
            assert!(table.erase(&|_| Ok(Vec::new()), false).await.unwrap().resumed);
            assert_eq!(traces(&lake).await, [""; 0], "at {request}");
            interruptions += 1;
        }
    }
    assert!(interruptions > 3);
}

#[tokio::test]
async fn an_emptied_partition_leaves_no_folder_that_names_it() {
    let lake = with_history("", &[("partition", "email")]).await;
    let table = lake.open().await;
    table.mark_partitions_done(&tarn_table::Predicate::IsNotNull(1)).await.unwrap();
    let done = lake.paths("_SUCCESS").await.len();
    erase(&table).await.unwrap();
    assert_eq!((traces(&lake).await, lake.paths("_SUCCESS").await.len()), (Vec::new(), done - 1));
}

#[tokio::test]
async fn erasing_does_not_wait_for_the_grace_period_of_outside_readers() {
    let lake = Lake::new();
    let keeps_one = [("snapshot.num-retained.min", "1"), ("snapshot.num-retained.max", "1")];
    let options = [&keeps_one[..], &[("write-only", "true"), ("file.compression", "none")]].concat();
    let table = lake.create("id STRING; email STRING", "id", &options).await;
    for _ in 0..40 {
        commit(&table, &[json!({"id": KEY, "email": SECRET})]).await;
    }
    crate::tending::tend(&table).await;
    assert!(table.snapshots().await.unwrap().len() < 4 && traces(&lake).await.len() > 40);
    erase(&table).await.unwrap();
    assert_eq!(traces(&lake).await, [""; 0]);
}

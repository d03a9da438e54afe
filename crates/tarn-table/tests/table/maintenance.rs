//! Compaction, expiry and spilling keep a table small, and keep what is still needed.

use object_store::ObjectStoreExt;
use serde_json::json;
use tarn_table::{Storage, Table};
use tarn_testkit::{copy_folder, shared};

use crate::support::{Lake, batch, commit, rows, runtime};

#[tokio::test]
async fn a_table_with_no_options_stays_small_without_a_server() {
    // Rising keys never overlap, so only their number of files can prompt a compaction.
    for (key, step) in [("id", 1), ("id", 0), ("", 1)] {
        let lake = Lake::new();
        let table = lake.create("id INT; n INT", key, &[]).await;
        for n in 0..80 {
            commit(&table, &[json!({"id": n * step, "n": n})]).await;
            lake.pass_hours(1);
        }
        assert_eq!(rows(&table).await.len(), if step == 0 { 1 } else { 80 });
        let buckets = if key.is_empty() { 1 } else { 4 };
        assert!(table.files().await.unwrap().len() < 8 * buckets);
        assert_eq!(lake.paths("snapshot-").await.len(), 10);
        assert!(lake.paths("data-").await.len() < 8 * buckets + 16);
        assert!(lake.paths("manifest/").await.len() < 2 * 10 + 45);
    }
}

#[tokio::test]
async fn write_only_leaves_maintenance_to_others() {
    let lake = Lake::new();
    let table = lake.create("id INT; n INT", "id", &[("write-only", "true"), ("bucket", "1")]).await;
    for n in 0..20 {
        commit(&table, &[json!({"id": 1, "n": n})]).await;
        lake.pass_hours(1);
    }
    assert_eq!((table.files().await.unwrap().len(), table.snapshots().await.unwrap().len()), (20, 20));
    assert_eq!(table.compact(None).await.unwrap().files_removed, 20);
    assert_eq!(table.compact(None).await.unwrap().snapshot, None);
}

#[tokio::test]
async fn a_delete_marker_keeps_only_key_and_time_until_its_retention_ends() {
    let lake = Lake::new();
    let table =
        lake.create("id INT; secret STRING; t INT", "id", &[("sequence.field", "t"), ("bucket", "1")]).await;
    commit(&table, &[json!({"id": 1, "secret": "a", "t": 1}), json!({"id": 2, "secret": "b", "t": 1})]).await;
    commit(&table, &[json!({"id": 1, "secret": "a", "t": 2, "_kind": "-D"})]).await;
    let layout = async || {
        table.compact(None).await.unwrap();
        table
            .files()
            .await
            .unwrap()
            .into_iter()
            .map(|file| (file.level, file.rows, file.delete_rows, file.max_values))
            .collect::<Vec<_>>()
    };
    let kept = (5, 1, Some(0), "{id=2, secret=b, t=1}".to_owned());
    lake.pass_hours(7 * 24 - 1);
    assert_eq!(layout().await, [kept.clone(), (4, 1, Some(1), "{id=1, secret=null, t=2}".into())]);
    assert_eq!(table.compact(None).await.unwrap().snapshot, None);
    lake.pass_hours(2);
    assert_eq!(layout().await, [kept]);
}

#[tokio::test]
async fn a_writer_spills_past_the_memory_limit_and_still_commits_once() {
    let lake = Lake { memory_limit: 1 << 20, ..Lake::new() };
    let table = lake.create("id INT; round INT; text STRING", "id", &[("bucket", "1")]).await;
    let mut writer = table.writer().unwrap();
    for round in 0..40 {
        let rows: Vec<_> = (0..2000).map(|n| json!({"id": n * 7 % 2000, "round": round, "text": format!("{round}: policy number {n}")})).collect();
        writer.write(batch(&table, &rows)).await.unwrap();
    }
    assert!(lake.paths("data-").await.len() > 16, "more runs than one merge opens");
    assert!(rows(&table).await.is_empty());
    assert!(writer.commit().await.unwrap().maintenance_error.is_none());
    let found = rows(&table).await;
    assert!(found.len() == 2000 && found.iter().all(|row| row["round"] == 39));
    assert!(table.files().await.unwrap().len() < 8);
}

#[tokio::test]
async fn expiry_waits_for_consumers_and_deletes_nothing_if_it_cannot_read_a_tag() {
    let lake = Lake::new();
    let table =
        lake.create("id INT", "id", &[("snapshot.num-retained.min", "1"), ("write-only", "true")]).await;
    for id in 0..5 {
        commit(&table, &[json!({"id": id})]).await;
    }
    lake.pass_hours(2);
    lake.store.put(&"t/consumer/consumer-a".into(), r#"{"nextSnapshot": 3}"#.into()).await.unwrap();
    lake.store.put(&"t/tag/tag-cut".into(), "{".into()).await.unwrap();
    let before = lake.paths("").await;
    assert!(table.expire_snapshots(&Default::default()).await.unwrap_err().message().contains("tag-cut"));
    assert_eq!(lake.paths("").await, before);

    lake.store.delete(&"t/tag/tag-cut".into()).await.unwrap();
    assert_eq!(table.expire_snapshots(&Default::default()).await.unwrap(), 2);
    assert_eq!(table.snapshots().await.unwrap()[0].id.0, 3);
}

#[tokio::test]
async fn expiry_keeps_the_files_of_javas_tags_and_branches() {
    let Some(golden) = shared("golden") else { return };
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("t");
    copy_folder(&golden.join("warehouse/golden.db/pk_tags"), &copy);
    std::fs::remove_dir_all(copy.join("consumer")).unwrap();
    let schema = std::fs::read_to_string(copy.join("schema/schema-0")).unwrap();
    std::fs::write(
        copy.join("schema/schema-0"),
        schema.replace(r#""bucket""#, r#""snapshot.num-retained.max": "1", "bucket""#),
    )
    .unwrap();

    let table = Table::open("db.t", Storage::local(&copy).unwrap(), runtime()).await.unwrap();
    commit(&table, &[json!({"id": 1, "v": "ours"})]).await;
    table.compact(None).await.unwrap();
    table.expire_snapshots(&Default::default()).await.unwrap();
    assert_eq!(table.snapshots().await.unwrap().len(), 1);

    table.remove_orphan_files(Some(i64::MAX), false).await.unwrap();

    let table = Table::open("db.t", Storage::local(&copy).unwrap(), runtime()).await.unwrap();
    crate::golden::assert_tags_and_branch(&golden, &table).await;
}

#[tokio::test]
async fn a_repeated_older_delete_has_its_own_retention() {
    let lake = Lake::new();
    let table = lake.create("id INT; t INT", "id", &[("sequence.field", "t")]).await;
    commit(&table, &[json!({"id": 1, "t": 9, "_kind": "-D"})]).await;
    lake.pass_hours(8 * 24);
    commit(&table, &[json!({"id": 1, "t": 5, "_kind": "-D"})]).await;
    table.compact(None).await.unwrap();
    commit(&table, &[json!({"id": 1, "t": 3})]).await;
    assert!(rows(&table).await.is_empty());
}

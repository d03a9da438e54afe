//! Tables whose schema another engine changes.

use object_store::ObjectStoreExt;
use serde_json::{Value, json};
use tarn_table::{ErrorKind, Table};

use crate::support::{Lake, commit, rows, stage, try_read};

async fn alter(lake: &Lake, table: &Table, change: impl FnOnce(&mut Value)) {
    let mut schema = json!(table.schema());
    schema["id"] = 1.into();
    change(&mut schema);
    lake.store.put(&"t/schema/schema-1".into(), schema.to_string().into()).await.unwrap();
}

#[tokio::test]
async fn compaction_through_an_old_handle_keeps_a_new_column() {
    let lake = Lake::new();
    let old =
        lake.create("id INT", "id", &[("bucket", "1"), ("num-sorted-run.compaction-trigger", "2")]).await;
    alter(&lake, &old, |schema| {
        schema["fields"].as_array_mut().unwrap().push(json!({"id": 1, "name": "v", "type": "INT"}))
    })
    .await;
    commit(&lake.open().await, &[json!({"id": 1, "v": 7})]).await;
    commit(&old, &[json!({"id": 0}), json!({"id": 2})]).await;
    assert_eq!(old.files().await.unwrap().len(), 1);
    commit(&old, &[json!({"id": 0})]).await;
    old.compact(None).await.unwrap();
    assert_eq!(rows(&lake.open().await).await[1], json!({"id": 1, "v": 7}));
}

#[tokio::test]
async fn a_write_fails_if_the_table_gains_a_feature_that_we_lack() {
    let lake = Lake::new();
    let table = lake.create("id INT", "id", &[]).await;
    let writer = stage(&table, &[json!({"id": 1})]).await.unwrap();
    alter(&lake, &table, |schema| schema["options"]["changelog-producer"] = "input".into()).await;
    assert!(writer.commit().await.unwrap_err().message().contains("changelog-producer"));
}

#[tokio::test]
async fn a_change_of_type_that_could_change_values_is_refused() {
    for (from, value, to) in [
        ("DOUBLE", json!(1.5), "INT"),
        ("STRING", json!("abcdef"), "VARCHAR(3)"),
        ("TIMESTAMP(6)", json!("2026-03-01T00:00:00.5"), "TIMESTAMP(0)"),
    ] {
        let lake = Lake::new();
        let table = lake.create(&format!("v {from}"), "", &[]).await;
        commit(&table, &[json!({"v": value})]).await;
        alter(&lake, &table, |schema| schema["fields"][0]["type"] = to.into()).await;
        let error = try_read(lake.open().await.scan()).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported
                && error.message().contains(&format!("from {from} to {to}")),
            "{error}"
        );
    }
}

#[tokio::test]
async fn options_that_change_what_rows_mean_are_refused_by_name() {
    for (engine, key, value) in [
        ("aggregation", "fields.v.aggregate-function", "hll_sketch"),
        ("deduplicate", "tarn.row-filter", "unregistered"),
        ("deduplicate", "scan.mode", "compacted-full"),
    ] {
        let lake = Lake::new();
        let table = lake.create("id INT; v INT", "id", &[]).await;
        alter(&lake, &table, |schema| {
            (schema["options"]["merge-engine"], schema["options"][key]) = (engine.into(), value.into())
        })
        .await;
        let error = lake.try_open().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported
                && [key, value].iter().any(|name| error.message().contains(name)),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_write_fails_if_its_files_would_now_mean_something_else() {
    let table = Lake::new().create("a INT; id INT", "a,id", &[]).await;
    let writer = stage(&table, &[json!({"a": 1, "id": 1})]).await.unwrap();
    table.alter(vec![tarn_table::SchemaChange::Option("bucket-key".into(), Some("a".into()))]).await.unwrap();
    assert!(writer.commit().await.unwrap_err().message().contains("'bucket-key'"));
}

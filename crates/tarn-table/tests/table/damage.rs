//! A damaged file gives an error that names it, and a damaged hint changes nothing.

use object_store::ObjectStoreExt;
use serde_json::json;

use crate::support::{Lake, commit, rows, try_read};

async fn small_table() -> Lake {
    let lake = Lake::new();
    let table = lake.create("id INT; v STRING", "id", &[("bucket", "1")]).await;
    commit(&table, &[json!({"id": 1, "v": "a"}), json!({"id": 2, "v": "b"})]).await;
    lake
}

#[tokio::test]
async fn a_cut_or_missing_file_is_named() {
    let whole = small_table().await;
    let paths = [whole.paths("data-").await, whole.paths("manifest/").await].concat();
    assert_eq!(paths.len(), 4);
    for path in paths {
        let location = path.as_str().into();
        let bytes = whole.store.get(&location).await.unwrap().bytes().await.unwrap();
        for length in [None, Some(0), Some(bytes.len() / 2), Some(bytes.len() - 1)] {
            let lake = whole.fork();
            match length {
                Some(length) => drop(lake.store.put(&location, bytes.slice(..length).into()).await.unwrap()),
                None => lake.store.delete(&location).await.unwrap(),
            }
            let error = try_read(lake.open().await.scan()).await.unwrap_err();
            assert!(error.message().contains(&path), "{path} cut to {length:?}: {error}");
        }
    }
}

#[tokio::test]
async fn wrong_hints_are_ignored() {
    for hint in ["", "garbage", "0", "1", "99"] {
        let lake = small_table().await;
        let table = lake.open().await;
        commit(&table, &[json!({"id": 3, "v": "c"})]).await;
        lake.store.put(&"t/snapshot/LATEST".into(), hint.into()).await.unwrap();
        commit(&table, &[json!({"id": 4, "v": "d"})]).await;
        assert_eq!(rows(&table).await.len(), 4, "LATEST = {hint:?}");
    }
}

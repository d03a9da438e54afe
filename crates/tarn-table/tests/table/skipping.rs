//! Indexes and statistics spare reading, and never change an answer.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tarn_table::{Comparison, Datum, Predicate, Retention, SchemaChange, Table};
use tarn_testkit::{json_lines, shared};

use crate::support::{Lake, commit, definition, is, is_text, rows, scatter, search, try_read};

pub(crate) const COLUMNS: &str = "shop STRING; id BIGINT; at INT; few STRING; rising INT; wild BIGINT; long STRING; tiny TINYINT; flag BOOLEAN; x DOUBLE; same INT; gap INT";
const NAMES: [&str; 9] = ["shop", "id", "at", "few", "rising", "wild", "long", "tiny", "flag"];
pub(crate) const INDEXES: [(&str, &str); 4] = [
    ("file-index.bitmap.columns", "few,tiny,flag,rising"),
    ("file-index.bloom-filter.columns", "wild,long,few"),
    ("parquet.bloom.filter.enabled#id", "true"),
    ("parquet.bloom.filter.enabled#long", "true"),
];

/// Its columns make dictionaries, plain pages, repeats, cut statistics, and pages with no value.
pub(crate) fn row(id: i64, round: i64) -> Value {
    let random = scatter(4 * id + round);
    let unless = |is_null: bool, value: Value| if is_null { Value::Null } else { value };
    json!({
        "shop": (["north", "a shop with a long name", "西"][id as usize % 3]),
        "id": id,
        "at": random % 3,
        "few": unless(random % 7 == 0, json!(["", "a", "a\0", "twelve bytes", "thirteen byte"][random as usize / 7 % 5])),
        "rising": unless((4000..8500).contains(&id), json!(id / 50 - 100 + round)),
        "wild": random - (1 << 39),
        "long": unless(random % 3 == 0, json!(format!("{}{random}", "湖".repeat(random as usize % 2 * 70)))),
        "tiny": random / 11 % 256 - 128,
        "flag": unless(random % 5 == 0, json!(id > 9000)),
        "x": (random % 1000) as f64 + 0.5,
        "same": 7,
        "gap": null,
    })
}

fn datum(value: &Value) -> Option<Datum> {
    value
        .as_i64()
        .map(Datum::Int)
        .or(value.as_bool().map(Datum::Bool))
        .or(value.as_str().map(|text| Datum::Bytes(text.into())))
}

fn passes(filter: &Predicate, row: &Value) -> bool {
    match filter {
        Predicate::And(parts) => parts.iter().all(|part| passes(part, row)),
        Predicate::Or(parts) => parts.iter().any(|part| passes(part, row)),
        Predicate::IsNull(column) => row[NAMES[*column]].is_null(),
        Predicate::IsNotNull(column) => !row[NAMES[*column]].is_null(),
        Predicate::Compare(column, comparison, value) => {
            datum(&row[NAMES[*column]]).is_some_and(|own| match comparison {
                Comparison::Equal => own == *value,
                Comparison::NotEqual => own != *value,
                Comparison::Less => own < *value,
                _ => own >= *value,
            })
        }
        other => panic!("{other:?}"),
    }
}

/// Seeks the values of some stored row, which a later one may have replaced.
fn filter(seed: i64) -> Predicate {
    let example = row(scatter(seed) % 12_000, scatter(seed + 1) % 3);
    let test = |seed: i64, column: usize| match (datum(&example[NAMES[column]]), scatter(seed) % 8) {
        (None, _) => Predicate::IsNull(column),
        (_, 0) => Predicate::IsNotNull(column),
        (Some(value), 1) => Predicate::Compare(column, Comparison::Less, value),
        (Some(value), 2) => Predicate::Compare(column, Comparison::GreaterOrEqual, value),
        (Some(value), 3) => Predicate::Compare(column, Comparison::NotEqual, value),
        (Some(value), _) => Predicate::Compare(column, Comparison::Equal, value),
    };
    let parts = vec![test(seed + 2, seed as usize % 9), test(seed + 3, scatter(seed + 4) as usize % 9)];
    if seed % 4 == 0 { Predicate::Or(parts) } else { Predicate::And(parts) }
}

/// `merge` gives a key's row from the stored one and a new one.
async fn filters_agree(
    key: &str,
    options: &[(&str, &str)],
    deletes: bool,
    merge: fn(&Value, Value) -> Value,
) {
    let table = Lake::new().create(COLUMNS, key, &[options, &INDEXES].concat()).await;
    let mut model: BTreeMap<(i64, i64), Value> = BTreeMap::new();
    for (round, step) in [(0, 1), (1, 3), (2, 170)] {
        let mut changes: Vec<Value> = (0..12_000).step_by(step).map(|id| row(id, round)).collect();
        changes
            .iter_mut()
            .step_by(5)
            .filter(|_| deletes && round == 1)
            .for_each(|row| row["_kind"] = json!("-D"));
        commit(&table, &changes).await;
        for new in changes {
            let stored = model
                .entry((new["id"].as_i64().unwrap(), if key.is_empty() { round } else { 0 }))
                .or_insert(new.clone());
            *stored = merge(stored, new);
        }
    }
    model.retain(|_, row| row["_kind"].is_null());
    let mut expected: Vec<Value> = model.into_values().collect();
    expected.sort_by_cached_key(|row| (row["id"].as_i64(), row.to_string()));
    assert!(
        rows(&table).await == expected && try_read(table.scan().in_any_order()).await.unwrap() == expected
    );

    for seed in 0..45 {
        let (filter, projection) = (filter(seed), if seed % 2 == 0 { vec![1, 5] } else { (0..12).collect() });
        let scan = if seed % 3 == 0 { table.scan() } else { table.scan().in_any_order() };
        let batches: Vec<_> = futures::TryStreamExt::try_collect(
            scan.project(projection).filter(filter.clone()).stream().await.unwrap(),
        )
        .await
        .unwrap();
        let marks = |row: &Value| (row["id"].as_i64(), row["wild"].as_i64());
        let narrow: Vec<_> = batches
            .iter()
            .map(|batch| {
                batch.project(&["id", "wild"].map(|name| batch.schema().index_of(name).unwrap())).unwrap()
            })
            .collect();
        let mut found: Vec<_> = tarn_testkit::json_rows(&narrow).iter().map(marks).collect();
        let mut wanted: Vec<_> = expected.iter().filter(|row| passes(&filter, row)).map(marks).collect();
        found.sort_unstable();
        wanted.sort_unstable();
        assert!(found == wanted, "{} rows, not {}, for {filter:?}", found.len(), wanted.len());
    }
    assert!(table.check().await.unwrap().problems.is_empty());
}

#[tokio::test]
async fn filters_agree_with_a_model_in_an_append_table() {
    filters_agree("", &[("file.compression", "snappy")], false, |_, new| new).await;
}

#[tokio::test]
async fn filters_agree_with_a_model_where_files_overlap() {
    let by_time =
        |old: &Value, new: Value| if old["at"].as_i64() > new["at"].as_i64() { old.clone() } else { new };
    filters_agree("shop,id", &[("bucket", "1"), ("sequence.field", "at")], true, by_time).await;
}

#[tokio::test]
async fn filters_agree_with_a_model_beside_deletion_vectors() {
    filters_agree("id", &[("bucket", "1"), ("deletion-vectors.enabled", "true")], true, |_, new| new).await;
}

#[tokio::test]
async fn filters_agree_with_a_model_in_a_partial_update() {
    let fill = |old: &Value, mut new: Value| {
        new.as_object_mut()
            .unwrap()
            .iter_mut()
            .filter(|(_, value)| value.is_null())
            .for_each(|(name, value)| *value = old[name].clone());
        new
    };
    filters_agree("id", &[("bucket", "1"), ("merge-engine", "partial-update")], false, fill).await;
}

/// Chunks are far shorter than the runs here, and end at different keys.
#[tokio::test]
async fn masks_give_the_rows_of_the_ordered_merge() {
    for (key, order) in [("id INT; b DECIMAL(20,0)", "ascending"), ("id BIGINT; b STRING", "descending")] {
        let lake = Lake { memory_limit: 1 << 20, ..Lake::new() };
        let options = [
            ("bucket", "1"),
            ("write-only", "true"),
            ("sequence.field", "at"),
            ("sequence.field.sort-order", order),
        ];
        let table = lake.create(&format!("{key}; at INT; v INT"), "b,id", &options).await;
        for round in 0..5 {
            let change = |n: i64| {
                let random = scatter(n * 5 + round);
                json!({"id": random % 700 - 300, "b": (random / 700 % 3).to_string(), "at": (n % 4 > 0).then_some(n % 3), "v": n, "_kind": if n % 9 == 1 { "-D" } else { "+I" }})
            };
            commit(&table, &(0..2000 >> round).map(change).collect::<Vec<_>>()).await;
        }
        let ordered = rows(&table).await;
        assert!(
            ordered.len() > 1000 && try_read(table.scan().in_any_order()).await.unwrap() == ordered,
            "{key}"
        );
    }
}

async fn three_files(lake: &Lake, key: &str, options: &[(&str, &str)]) -> Table {
    let table = lake.create("id BIGINT; code STRING; v BIGINT", key, options).await;
    for file in 0..3 {
        let row = |id: i64| json!({"id": id, "code": format!("c{}", scatter(id)), "v": scatter(id + 1)});
        commit(&table, &(0..10_000).map(|n| row(3 * n + file)).collect::<Vec<_>>()).await;
    }
    table
}

fn has_code(id: i64) -> Predicate {
    is_text(1, &format!("c{}", scatter(id)))
}

#[tokio::test]
async fn a_key_is_found_in_one_page_of_each_file() {
    let table = three_files(&Lake::new(), "id", &[("bucket", "1")]).await;
    // The later reads come from the page cache.
    for _ in 0..3 {
        let (found, counts) = search(&table, is(0, 15_000)).await;
        assert_eq!(
            (found, counts.files_read, counts.pages_read, counts.pages_skipped),
            (1, 3, 3 + 2, 45 - 5)
        );
        assert_eq!((counts.rows_read, counts.rows_skipped), (3 * 2048, 30_000 - 3 * 2048));
    }
}

/// A few rows are picked out of their pages, where a scan has the `parquet` crate decode them.
#[tokio::test]
async fn a_few_rows_are_those_of_a_whole_scan() {
    let more = "small SMALLINT; day DATE; hour TIME(3); cents DECIMAL(9, 2); total DECIMAL(18, 2); made TIMESTAMP(3); seen TIMESTAMP(6) WITH LOCAL TIME ZONE; sure INT NOT NULL";
    let full_row = |id: i64| {
        let (mut row, random) = (row(id, 0), scatter(id) - (1 << 39));
        row["small"] = json!(random % 30_000);
        row["day"] = json!(random % 9);
        row["hour"] = json!(random.abs() % 86_400_000);
        row["cents"] = json!(format!("{}.25", random % 1_000_000));
        row["total"] = json!(format!("{random}.75"));
        row["made"] = json!(random);
        row["seen"] = json!(random);
        row["sure"] = json!(id / 100);
        row
    };
    // Under another codec than zstd, the crate also writes the pages.
    for (codec, count) in [("zstd", 9000), ("snappy", 5000), ("zstd", 200)] {
        let table =
            Lake::new().create(&format!("{COLUMNS}; {more}"), "", &[("file.compression", codec)]).await;
        commit(&table, &Vec::from_iter((0..count).map(full_row))).await;
        let mut ids = vec![0, 1, 7, 8, 2047, 2048, 4095, 4096, 8191, 8192, count - 1];
        ids.extend((0..40).map(|seed| scatter(seed) % count));
        let mut expected = rows(&table).await;
        expected.retain(|row| ids.contains(&row["id"].as_i64().unwrap()));
        let listed = Predicate::Or(ids.iter().map(|id| is(1, *id)).collect());
        // The last read comes from the page cache.
        for _ in 0..3 {
            assert_eq!(try_read(table.scan().filter(listed.clone())).await.unwrap(), expected, "{codec}");
        }
    }
}

#[tokio::test]
async fn each_kind_of_index_spares_reading() {
    for (option, value, files, rows) in [
        ("file-index.read.enabled", "true", 3, 30_000),
        ("parquet.bloom.filter.enabled#CODE", "true", 3, 10_000),
        ("file-index.bloom-filter.columns", "Code", 1, 10_000),
        ("file-index.bitmap.columns", "code", 1, 1),
    ] {
        let (found, counts) =
            search(&three_files(&Lake::new(), "", &[(option, value)]).await, has_code(15_000)).await;
        assert_eq!(
            (found, counts.files_read, counts.files_skipped, counts.rows_read),
            (1, files, 3 - files, rows),
            "{option}"
        );
    }
    // Overlapping files are searched by the index, and then each for the one key.
    let table =
        three_files(&Lake::new(), "id", &[("bucket", "1"), ("file-index.bitmap.columns", "code")]).await;
    let (found, counts) = search(&table, has_code(15_000)).await;
    assert_eq!((found, counts.rows_read), (1, 1 + 3 * 2048));
}

#[tokio::test]
async fn indexes_are_rewritten_once_and_follow_their_columns() {
    for key in ["", "id"] {
        let lake = Lake::new();
        let table = three_files(&lake, key, &[]).await;
        let (before, files) = (rows(&table).await, table.files().await.unwrap().len());
        let set = |key: &str, value: Option<&str>| SchemaChange::Option(key.into(), value.map(Into::into));
        let table = table.alter(vec![set("file-index.bitmap.columns", Some("code"))]).await.unwrap();
        assert_eq!(table.rewrite_file_indexes(None).await.unwrap().files_added, files);
        assert_eq!(table.rewrite_file_indexes(None).await.unwrap().snapshot, None);
        assert!(rows(&table).await == before && table.check().await.unwrap().problems.is_empty());
        assert_eq!(search(&table, is_text(1, "c5x")).await.1.files_read, 0);

        // A lost index is named, and the procedure makes it again.
        let lost = lake.paths(".index").await.remove(0);
        object_store::ObjectStoreExt::delete(&lake.store, &lost.as_str().into()).await.unwrap();
        let table = lake.open().await;
        assert!(table.check().await.unwrap().problems[0].message().contains(&lost));
        for id in 0..12 {
            assert_eq!(search(&table, has_code(id)).await.0, 1);
        }
        assert_eq!(table.rewrite_file_indexes(None).await.unwrap().files_added, 1);

        let table = table.alter(vec![set("file-index.bitmap.columns", None)]).await.unwrap();
        table.rewrite_file_indexes(None).await.unwrap();
        let mut retention = Retention::default();
        retention.max_snapshots = Some(1);
        table.expire_snapshots(&retention).await.unwrap();
        assert_eq!((lake.paths(".index").await.len(), lake.paths(".parquet").await.len()), (0, files));
    }
}

#[tokio::test]
async fn the_indexes_that_java_wrote_are_used() {
    let Some(golden) = shared("golden") else { return };
    let table = crate::golden::open(&golden, "append_file_index").await.unwrap();
    let expected = json_lines(&golden.join("expected/append_file_index.jsonl"));
    let mut files_read = 0;
    for row in &expected {
        for (column, name) in ["id", "email", "color", "score"].into_iter().enumerate() {
            let filter = datum(&row[name]).map_or(Predicate::IsNull(column), |value| {
                Predicate::Compare(column, Comparison::Equal, value)
            });
            let (found, counts) = search(&table, filter).await;
            assert_eq!(found, expected.iter().filter(|other| other[name] == row[name]).count());
            assert!(column < 2 || counts.rows_read == found as u64, "{name}: {counts:?}");
            files_read += if name == "email" { counts.files_read as usize } else { 0 };
        }
    }
    // Statistics alone would leave nearly all three files for each address.
    assert!(files_read < expected.len() * 3 / 2, "{files_read}");
}

#[tokio::test]
async fn a_count_comes_from_metadata_only_where_that_is_exact() {
    let rows = |ids: std::ops::Range<i64>| ids.map(|id| json!({"day": id % 2, "id": id})).collect::<Vec<_>>();
    for (key, vectors, counts) in [
        ("", "false", [Some(16), Some(8), None]),
        ("day,id", "true", [Some(12), Some(6), None]),
        ("day,id", "false", [None; 3]),
    ] {
        let table = Lake::new()
            .create("day INT; id INT", key, &[("partition", "day"), ("deletion-vectors.enabled", vectors)])
            .await;
        commit(&table, &rows(0..10)).await;
        commit(&table, &rows(6..12)).await;
        for (filter, count) in [Predicate::IsNotNull(1), is(0, 1), is(1, 7)].into_iter().zip(counts) {
            assert_eq!(
                table.scan().project(Vec::new()).filter(filter).plan(1).await.unwrap().exact_rows,
                count,
                "{key} {vectors}"
            );
        }
    }
}

#[tokio::test]
async fn partitions_are_found_in_large_cached_manifests() {
    let mut definition = definition(COLUMNS, "", &[]);
    definition.partition_by = vec!["flag".into(), "rising".into()];
    let table = Lake::new().try_create(definition).await.unwrap();
    let stored = Vec::from_iter((0..12_000).step_by(40).map(|id| row(id, 0)));
    commit(&table, &stored).await;
    commit(&table, &stored).await;
    // Its manifest deletes files of the earlier ones.
    table.compact(None).await.unwrap();
    let rising = |comparison, value| Predicate::Compare(4, comparison, Datum::Int(value));
    let mut filters = vec![Predicate::IsNull(4), Predicate::IsNull(8), rising(Comparison::Less, -90)];
    filters.extend([rising(Comparison::GreaterOrEqual, 139), rising(Comparison::NotEqual, 100)]);
    filters.push(Predicate::Or(vec![is(4, -100), Predicate::And(vec![Predicate::IsNotNull(8), is(4, 120)])]));
    filters.extend((-101..141).map(|value| is(4, value)));
    for filter in filters {
        let wanted = 2 * stored.iter().filter(|row| passes(&filter, row)).count();
        assert_eq!(search(&table, filter.clone()).await.0, wanted, "{filter:?}");
    }
}

#[tokio::test]
async fn warm_caches_never_hide_a_commit_of_another_process() {
    let lake = Lake::new();
    let reader = lake.create("id INT; v INT", "id", &[]).await;
    for v in 0..12 {
        commit(&lake.open().await, &[json!({"id": 1, "v": v})]).await;
        for _ in 0..3 {
            assert_eq!(try_read(reader.scan().filter(is(0, 1))).await.unwrap(), [json!({"id": 1, "v": v})]);
        }
    }
}

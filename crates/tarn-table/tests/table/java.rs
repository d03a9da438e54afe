//! Java Paimon reads what we write, and writes, compacts and expires on top of it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{AsArray, Float64Array, RecordBatch};
use arrow::datatypes::Float64Type;
use futures::TryStreamExt;
use serde_json::{Value, json};
use tarn_table::{Storage, Table, TableDefinition};
use tarn_testkit::{JavaPaimon, assert_same_rows, shared};

use crate::support::{Lake, commit, definition, rows, runtime};

struct Pair {
    java: JavaPaimon,
    warehouse: tempfile::TempDir,
}

impl Pair {
    fn start(version: &str) -> Option<Self> {
        Some(Self { java: JavaPaimon::start(version)?, warehouse: tempfile::tempdir().unwrap() })
    }

    fn folder(&self, name: &str) -> PathBuf {
        self.warehouse.path().join("db.db").join(name)
    }

    async fn create(&self, name: &str, definition: TableDefinition) -> Table {
        Table::create(name, Storage::local(self.folder(name)).unwrap(), runtime(), definition).await.unwrap()
    }

    fn call(&mut self, op: &str, table: &Table, request: Value) {
        let folder = self.folder(table.name());
        self.java.call(op, &folder, request);
    }

    /// Both read the same rows, which are returned.
    async fn agree(&mut self, table: &Table, stage: &str) -> Vec<Value> {
        let (ours, folder) = (rows(table).await, self.folder(table.name()));
        assert_same_rows(&self.java.read(&folder), &ours, &format!("{} {stage}", table.name()));
        ours
    }

    /// Java prunes by our statistics, partitions and buckets, and still finds each value.
    async fn agree_on_filters(&mut self, table: &Table) {
        let (all, folder) = (rows(table).await, self.folder(table.name()));
        let is_float = |kind: &_| matches!(kind, tarn_table::TypeKind::Float | tarn_table::TypeKind::Double);
        for field in table
            .schema()
            .fields
            .iter()
            .filter(|field| !field.data_type.kind.is_nested() && !is_float(&field.data_type.kind))
        {
            for value in all
                .iter()
                .step_by(all.len() / 4 + 1)
                .map(|row| &row[&field.name])
                .filter(|value| !value.is_null())
            {
                let expected: Vec<_> = all.iter().filter(|row| row[&field.name] == *value).cloned().collect();
                assert_same_rows(
                    &self.java.read_where(&folder, &field.name, value),
                    &expected,
                    &format!("{}.{} = {value}", table.name(), field.name),
                );
            }
        }
    }
}

fn events(round: i64, deletes: bool) -> Vec<Value> {
    let event = |n: i64| {
        let mix = (n * 31 + round * 17) % 23;
        let mut row =
            json!({"region": (["east", "湖/北", "a b"][n as usize % 3]), "id": (n * 7 + round * 13) % 400});
        if mix % 3 > 0 {
            (row["status"], row["pt"]) =
                (json!(format!("a status longer than its statistics {mix}")), json!(mix));
        }
        if mix % 2 > 0 {
            (row["tooth"], row["dt"]) = (json!((mix % 5 > 0).then_some(round)), json!(mix % 7));
        }
        if deletes && mix % 6 == 1 {
            row["_kind"] = "-D".into();
        }
        row
    };
    (0..900).map(event).collect()
}

async fn take_turns(version: &str) {
    let Some(mut pair) = Pair::start(version) else { return };
    let groups = [
        ("merge-engine", "partial-update"),
        ("fields.pt.sequence-group", "status"),
        ("fields.dt.sequence-group", "tooth"),
    ];
    let tables: [(_, _, &[_]); 11] = [
        ("vectors", "id", &[("deletion-vectors.enabled", "true"), ("changelog-producer", "lookup")]),
        (
            "dynamic",
            "region,id",
            &[("bucket", "-1"), ("dynamic-bucket.target-row-num", "50"), ("partition", "region")],
        ),
        ("first", "id", &[("merge-engine", "first-row"), ("changelog-producer", "lookup")]),
        (
            "sums",
            "id",
            &[
                ("merge-engine", "aggregation"),
                ("fields.pt.aggregate-function", "sum"),
                ("changelog-producer", "lookup"),
            ],
        ),
        ("copied", "id", &[("changelog-producer", "full-compaction")]),
        ("plain", "region,id", &[]),
        ("by_time", "region,id", &[("sequence.field", "pt,dt"), ("partition", "region"), ("bucket", "2")]),
        ("wide", "id,region", &groups),
        ("partial", "id", &[("merge-engine", "partial-update"), ("file.compression", "snappy")]),
        ("log", "", &[("partition", "region")]),
        ("bucketed_log", "", &[("bucket", "2"), ("bucket-key", "id")]),
    ];
    for (name, key, options) in tables {
        let options = [options, &[("manifest.merge-min-count", "4")]].concat();
        let table = pair
            .create(
                name,
                definition(
                    "region STRING; id BIGINT; status STRING; pt INT; tooth INT; dt BIGINT",
                    key,
                    &options,
                ),
            )
            .await;
        let deletes = !key.is_empty() && !["partial", "first", "sums"].contains(&name);
        for round in 0..3 {
            commit(&table, &events(round, deletes)).await;
        }
        let written = pair.agree(&table, "as written").await;
        assert!(written.len() > 300);
        pair.agree_on_filters(&table).await;
        table.compact(None).await.unwrap();
        assert_eq!(pair.agree(&table, "after our compaction").await, written);

        pair.call("write", &table, json!({"rows": events(3, deletes)}));
        assert!(pair.agree(&table, "after Java's write").await != written || name == "first");
        commit(&table, &events(4, deletes)).await;
        let mixed = pair.agree(&table, "after our next write").await;
        if name != "log" {
            pair.call("compact", &table, json!({}));
        }
        pair.call("expire", &table, json!({"retain": 1}));
        assert_eq!(pair.agree(&table, "after Java's compaction and expiry").await, mixed);

        for round in 5..14 {
            commit(&table, &events(round, deletes)[..60]).await;
        }
        let before = pair.agree(&table, "after our writer compacted").await;

        let mut editor = table.editor(false).await.unwrap();
        let low_ids =
            tarn_table::Predicate::Compare(1, tarn_table::Comparison::Less, tarn_table::Datum::Int(100));
        for old in table.scan().filter(low_ids).stream().await.unwrap().try_collect::<Vec<_>>().await.unwrap()
        {
            editor.delete(old).await.unwrap();
        }
        editor.commit().await.unwrap();
        let kept: Vec<_> = before.into_iter().filter(|row| row["id"].as_i64() >= Some(100)).collect();
        assert_eq!(pair.agree(&table, "after our DELETE").await, kept);
        let keys: std::collections::HashSet<_> =
            kept.iter().map(|row| (row["region"].to_string(), row["id"].to_string())).collect();
        assert!(key.is_empty() || keys.len() == kept.len(), "{name} has a key twice");
    }
}

#[tokio::test]
async fn current_java_takes_turns_with_us() {
    take_turns(JavaPaimon::CURRENT).await;
}

#[tokio::test]
async fn old_java_takes_turns_with_us() {
    take_turns(JavaPaimon::OLD).await;
}

/// Our copy of a golden table, with its rows written `times` times over.
async fn copy_of(
    pair: &Pair,
    source: &Table,
    name: &str,
    times: usize,
    adjust: impl FnOnce(&mut TableDefinition),
) -> Table {
    let mut definition = TableDefinition::new(source.schema().fields.clone());
    definition.partition_by = source.schema().partition_keys.clone();
    adjust(&mut definition);
    let table = pair.create(name, definition).await;
    let mut writer = table.writer().unwrap();
    for batch in source.scan().stream().await.unwrap().try_collect::<Vec<_>>().await.unwrap() {
        for _ in 0..times {
            writer.write(batch.clone()).await.unwrap();
        }
    }
    writer.commit().await.unwrap();
    table
}

fn partition_folders(table: &Path) -> Vec<PathBuf> {
    let entries = table
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.file_name().unwrap().to_str().unwrap().contains('='));
    let mut folders: Vec<_> = entries
        .flat_map(|path| {
            partition_folders(&path)
                .into_iter()
                .chain([PathBuf::new()])
                .map(move |rest| Path::new(path.file_name().unwrap()).join(rest))
        })
        .collect();
    folders.sort();
    folders
}

#[tokio::test]
async fn java_reads_every_type_and_partition_that_we_write() {
    let Some(golden) = shared("golden") else { return };
    let Some(mut pair) = Pair::start(JavaPaimon::CURRENT) else { return };
    for name in ["all_types", "append_partitioned"] {
        let source = crate::golden::open(&golden, name).await.unwrap();
        let table = copy_of(&pair, &source, name, 1, |_| {}).await;
        assert_eq!(pair.agree(&table, "copied").await, rows(&source).await);
        pair.agree_on_filters(&table).await;
        assert_eq!(
            partition_folders(&pair.folder(name)),
            partition_folders(&golden.join("warehouse/golden.db").join(name))
        );
        // Enough rows for dictionaries and page indexes.
        let table = copy_of(&pair, &source, &format!("{name}_large"), 30, |_| {}).await;
        pair.agree(&table, "copied many times").await;
    }
}

/// If we sorted, hashed or spelt any type differently, Java's rows would not replace ours.
#[tokio::test]
async fn every_scalar_type_works_as_a_key_and_as_a_partition() {
    let Some(golden) = shared("golden") else { return };
    let Some(mut pair) = Pair::start(JavaPaimon::CURRENT) else { return };
    let source = crate::golden::open(&golden, "all_types").await.unwrap();
    for (column, field) in source
        .schema()
        .fields
        .iter()
        .enumerate()
        .skip(1)
        .filter(|(_, field)| !field.data_type.kind.is_nested())
    {
        let scan = source.scan().project(vec![0, column]).filter(tarn_table::Predicate::IsNotNull(column));
        let mut batches: Vec<_> = scan.stream().await.unwrap().try_collect().await.unwrap();
        if let Some(doubles) = batches[0].column(1).as_primitive_opt::<Float64Type>() {
            // serde_json can misread the last of 17 digits, which would make it another key.
            let short: Float64Array =
                doubles.unary(|x| if x.is_finite() { (x % 1e9).round() / 8.0 } else { x });
            batches[0] = RecordBatch::try_new(
                batches[0].schema(),
                vec![batches[0].column(0).clone(), Arc::new(short)],
            )
            .unwrap();
        }
        let can_partition = !["c_binary", "c_bytes"].contains(&field.name.as_str());
        for partitioned in [false, true].into_iter().filter(|partitioned| can_partition || !partitioned) {
            let mut definition = definition("id INT; side STRING", "", &[("bucket", "3")]);
            definition.columns.push(field.clone());
            definition.primary_key = vec![field.name.clone(), "id".into()];
            definition.partition_by.extend(partitioned.then(|| field.name.clone()));
            let table = pair.create(&format!("{}_{partitioned}", field.name), definition).await;
            let mut writer = table.writer().unwrap();
            writer
                .write(batches[0].slice(0, batches[0].num_rows().min(if partitioned { 8 } else { 100 })))
                .await
                .unwrap();
            writer.commit().await.unwrap();

            let mut replaced = pair.agree(&table, "as written").await;
            replaced.iter_mut().for_each(|row| row["side"] = "java".into());
            pair.call("write", &table, json!({"rows": replaced}));
            assert_same_rows(&pair.agree(&table, "as replaced").await, &replaced, table.name());
        }
    }
}

#[tokio::test]
async fn we_read_and_extend_the_orc_tables_that_java_writes() {
    let Some(golden) = shared("golden") else { return };
    let Some(mut pair) = Pair::start(JavaPaimon::CURRENT) else { return };
    let source = crate::golden::open(&golden, "all_types").await.unwrap();
    let schema = json!({"fields": source.schema().fields, "primaryKeys": ["id"], "partitionKeys": [], "options": {"bucket": "2", "file.format": "orc"}});
    let (folder, mut all) = (pair.folder("orc"), rows(&source).await);
    pair.java.call("create", &folder, json!({"schema": schema}));
    let table = Table::open("orc", Storage::local(&folder).unwrap(), runtime()).await.unwrap();
    all[1]["c_ts6"] = "9999-12-31 23:59:59.999999".into();
    pair.call("write", &table, json!({"rows": all}));
    all[2]["_kind"] = "-D".into();
    pair.call("write", &table, json!({"rows": all[2..9]}));
    assert_eq!(pair.agree(&table, "as Java wrote it").await.len(), all.len() - 1);

    commit(&table, &[json!({"id": all[0]["id"], "c_string": "ours"})]).await;
    let mixed = pair.agree(&table, "with a Parquet file of ours").await;
    table.compact(None).await.unwrap();
    assert_eq!(pair.agree(&table, "after our compaction").await, mixed);
}

#[tokio::test]
async fn java_follows_our_schema_changes_overwrites_and_rollbacks() {
    use tarn_table::{Field, Overwrite, SchemaChange, TypeKind, Version};
    let Some(mut pair) = Pair::start(JavaPaimon::CURRENT) else { return };
    let options =
        [("merge-engine", "partial-update"), ("fields.pt.sequence-group", "status"), ("partition", "region")];
    let table = pair
        .create(
            "t",
            definition("region STRING; id BIGINT; status STRING; pt INT; gone INT", "region,id", &options),
        )
        .await;
    commit(&table, &events(0, false)).await;
    table.create_tag("start", None, false).await.unwrap();
    let path = |name: &str| vec![name.to_owned()];
    let table = table
        .alter(vec![
            SchemaChange::Drop(path("gone")),
            SchemaChange::Widen(path("pt"), TypeKind::BigInt),
            SchemaChange::Add(vec![], Field::new(0, "tooth", TypeKind::Int.nullable())),
            SchemaChange::Add(vec![], Field::new(0, "dt", TypeKind::BigInt.nullable())),
            SchemaChange::Option("fields.dt.sequence-group".into(), Some("tooth".into())),
            SchemaChange::Move(path("status"), None),
        ])
        .await
        .unwrap();
    let start = pair.agree(&table, "altered").await;
    pair.call("write", &table, json!({"rows": events(1, true)}));
    pair.agree(&table, "after Java's write").await;

    let mut writer = table.overwriter(Overwrite::Written, false).await.unwrap();
    writer.write(crate::support::batch(&table, &events(2, false)[..2])).await.unwrap();
    writer.commit().await.unwrap();
    pair.call("compact", &table, json!({}));
    pair.call("expire", &table, json!({"retain": 1}));
    pair.agree(&table, "overwritten").await;

    table.rollback(&Version::Named("start".into())).await.unwrap();
    assert_eq!(rows(&table).await, start);
    pair.call("write", &table, json!({"rows": events(3, true)}));
    pair.agree(&table, "written after a rollback").await;
    assert!(table.check().await.unwrap().problems.is_empty());
}

#[tokio::test]
async fn we_read_javas_retracted_aggregates_and_wide_deletion_vectors() {
    let Some(mut pair) = Pair::start(JavaPaimon::CURRENT) else { return };
    let aggregation = json!({
        "merge-engine": "aggregation", "write-only": "true", "fields.pt.aggregate-function": "sum", "fields.tooth.aggregate-function": "last_value",
        "fields.dt.aggregate-function": "min", "fields.dt.ignore-retract": "true",
        "fields.region.aggregate-function": "listagg", "fields.region.list-agg-delimiter": " | ", "fields.region.ignore-retract": "true",
    });
    let vectors = json!({"deletion-vectors.enabled": "true", "deletion-vectors.bitmap64": "true"});
    for (name, mut options) in [("aggregation", aggregation), ("vectors", vectors)] {
        options["bucket"] = "1".into();
        let columns = definition(
            "id BIGINT NOT NULL; region STRING; status STRING; pt INT; tooth INT; dt BIGINT",
            "",
            &[],
        )
        .columns;
        let schema = json!({"fields": tarn_table::TableSchema::first(columns, 0).fields, "primaryKeys": ["id"], "partitionKeys": [], "options": options});
        let folder = pair.folder(name);
        pair.java.call("create", &folder, json!({"schema": schema}));
        let table = Table::open(name, Storage::local(&folder).unwrap(), runtime()).await.unwrap();
        for (round, count) in [900, 40, 40].into_iter().enumerate() {
            pair.call("write", &table, json!({"rows": events(round as i64, true)[..count]}));
        }
        assert!(pair.agree(&table, "as Java wrote it").await.len() > 300);
        assert_eq!(folder.join("index").exists(), name == "vectors");
    }
}

#[tokio::test]
async fn java_follows_our_changelogs_tags_branches_and_erasures() {
    use tarn_table::{RowTest, SnapshotId, Version};
    let Some(mut pair) = Pair::start(JavaPaimon::CURRENT) else { return };
    for producer in ["input", "lookup", "full-compaction"] {
        let options = [("changelog-producer", producer), ("bucket", "1"), ("sequence.field", "pt")];
        let table = pair
            .create(
                producer,
                definition(
                    "region STRING; id BIGINT; status STRING; pt INT; tooth INT; dt BIGINT",
                    "id",
                    &options,
                ),
            )
            .await;
        for round in 0..3 {
            commit(&table, &events(round, true)[..200]).await;
        }
        table.create_expiring_tag("kept", None, false, Some(90_500)).await.unwrap();
        table.create_branch("fix", Some("kept")).await.unwrap();
        let branch = table.branch("fix").await.unwrap();
        commit(&branch, &events(3, true)[..50]).await;
        let low_ids = |rows: &RecordBatch| {
            Ok(arrow::array::BooleanArray::from_unary(
                rows.column(1).as_primitive::<arrow::datatypes::Int64Type>(),
                |id| id < 50,
            ))
        };
        assert!(
            table.erase(&|_| Ok(vec![RowTest::new(vec![1], low_ids)]), false).await.unwrap().changelog_files
                > 0
        );

        let folder = pair.folder(producer);
        let changelog =
            table.changelog(&Version::Snapshot(SnapshotId(0)), &Version::Time(i64::MAX)).await.unwrap();
        let ours = tarn_testkit::json_rows(&changelog.try_collect::<Vec<_>>().await.unwrap());
        let mut javas: Vec<Value> =
            serde_json::from_value(pair.java.call("changelog", &folder, json!({}))["rows"].take()).unwrap();
        for row in &mut javas {
            row["rowkind"] = row
                .as_object_mut()
                .map(|row| (row.remove("_snapshot"), row.remove("_kind")))
                .unwrap()
                .1
                .unwrap();
        }
        assert!(ours.len() > 300 && ours == javas, "{producer}");
        let tagged = pair.agree(&table, "erased").await;
        assert_same_rows(
            &pair.java.rows(&folder, json!({"options": {"scan.tag-name": "kept"}})),
            &tagged,
            "the tag",
        );
        assert_same_rows(
            &pair.java.rows(&folder, json!({"options": {"branch": "fix"}})),
            &rows(&branch).await,
            "the branch",
        );
        assert_eq!(pair.java.call("tags", &folder, json!({}))["tags"][0]["retainedMillis"], 90_500);
        pair.call("create_tag", &table, json!({"name": "javas", "retain_millis": 1500}));
        assert!(table.tags().await.unwrap().iter().any(|tag| tag.retained_millis == Some(1500)
            && tag.created_millis > Some(tag.snapshot.time_millis - 86_400_000)));
    }
}

#[tokio::test]
async fn we_read_and_extend_thin_files() {
    let Some(mut pair) = Pair::start(JavaPaimon::CURRENT) else { return };
    let options = [("data-file.thin-mode", "true"), ("deletion-vectors.enabled", "true"), ("bucket", "1")];
    let table = pair
        .create(
            "thin",
            definition(
                "region STRING; id BIGINT; status STRING; pt INT; tooth INT; dt BIGINT",
                "region,id",
                &options,
            ),
        )
        .await;
    pair.call("write", &table, json!({"rows": events(0, true)}));
    let file = std::fs::read(&table.files().await.unwrap()[0].path).unwrap();
    assert!(!file.windows(5).any(|window| window == b"_KEY_"));
    commit(&table, &events(1, true)[..100]).await;
    assert!(pair.agree(&table, "with our rows on top").await.len() > 300);
    pair.agree_on_filters(&table).await;
}

#[tokio::test]
async fn java_reads_a_restored_version_and_its_expiry_keeps_the_files() {
    let Some(mut java) = JavaPaimon::start("2.1.0") else { return };
    let (lake, database) = (Lake::new(), tempfile::tempdir().unwrap());
    let table = lake.create("id INT; v INT", "id", &[("deletion-vectors.enabled", "true")]).await;
    let version = |v: i32| Vec::from_iter((v..9).map(|id| json!({"id": id, "v": v})));
    commit(&table, &version(0)).await;
    commit(&table, &version(5)).await;
    let (good, expected) = (table.latest_snapshot().await.unwrap().unwrap().id, rows(&table).await);
    commit(&table, &version(1)).await;
    table.compact(None).await.unwrap();
    table.restore(&tarn_table::Version::Snapshot(good)).await.unwrap();
    assert_eq!(rows(&table).await, expected);

    let folder = lake.copy_to(&database.path().join("db.db")).await;
    java.call("expire", &folder, json!({"retain": 1}));
    assert_same_rows(&java.read(&folder), &expected, "Java, after its expiry");
}

/// Files of several pages, with every kind of index, which Java consults before it reads.
#[tokio::test]
async fn java_finds_rows_through_our_pages_and_indexes() {
    use crate::skipping::{COLUMNS, INDEXES, row};
    for version in ["2.1.0", "0.9.0"] {
        let Some(mut pair) = Pair::start(version) else { return };
        // The older release has no bitmap index of this version, and fails on any filter on a TINYINT.
        let indexes = if version == "2.1.0" { &INDEXES[..] } else { &INDEXES[1..] };
        let table = pair.create("indexed", definition(COLUMNS, "", indexes)).await;
        commit(&table, &(0..9000).map(|id| row(id, 0)).collect::<Vec<_>>()).await;
        commit(&table, &[row(9000, 0), row(9001, 0)]).await;
        pair.agree(&table, "as written").await;
        table.cluster(None, "tiny,wild", None).await.unwrap();
        commit(&table, &[row(9002, 0)]).await;
        let all = pair.agree(&table, "once sorted").await;
        for name in ["id", "few", "rising", "wild", "long", "flag"]
            .into_iter()
            .chain((version == "2.1.0").then_some("tiny"))
        {
            for value in [&all[1][name], &all[9002][name], &all[5000][name]] {
                let expected: Vec<_> = all.iter().filter(|row| row[name] == *value).cloned().collect();
                let folder = pair.folder("indexed");
                assert_same_rows(
                    &pair.java.read_where(&folder, name, value),
                    &expected,
                    &format!("{version}: {name} = {value}"),
                );
            }
        }
    }
}

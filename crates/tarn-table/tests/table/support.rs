//! Small tables in memory, written and read as JSON.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field as ArrowField, Schema};
use futures::TryStreamExt;
use object_store::ObjectStore;
use serde_json::Value;
use tarn_table::{
    Comparison, Datum, Field, Predicate, RowKind, Runtime, Scan, ScanCounts, Storage, Table, TableDefinition,
    TableWriter,
};
use tarn_testkit::{FaultyStore, json_rows};

/// `columns` is as in `id INT; name STRING`, and `key` as in `a,b`.
pub(crate) fn definition(columns: &str, key: &str, options: &[(&str, &str)]) -> TableDefinition {
    let column = |text: &str| {
        let (name, data_type) = text.trim().split_once(' ').unwrap();
        Field::new(0, name, serde_json::from_value(data_type.into()).unwrap())
    };
    let mut definition = TableDefinition::new(columns.split(';').map(column).collect());
    definition.primary_key = key.split(',').filter(|name| !name.is_empty()).map(Into::into).collect();
    definition.options = options.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    definition
}

pub(crate) fn runtime() -> Arc<Runtime> {
    Runtime::builder().threads(2).build().unwrap()
}

/// A store and a clock that a test controls.
#[derive(Clone)]
pub(crate) struct Lake {
    pub(crate) store: FaultyStore,
    pub(crate) now_millis: Arc<AtomicI64>,
    pub(crate) memory_limit: usize,
}

impl Lake {
    pub(crate) fn new() -> Self {
        Self {
            store: FaultyStore::default(),
            now_millis: Arc::new(AtomicI64::new(1_800_000_000_000)),
            memory_limit: 1 << 30,
        }
    }

    pub(crate) async fn fork(&self) -> Self {
        Self { store: self.store.fork().await, ..self.clone() }
    }

    pub(crate) fn pass_hours(&self, hours: i64) {
        self.now_millis.fetch_add(hours * 3_600_000, Ordering::SeqCst);
    }

    /// As a new process would start: with empty caches and a lock of its own.
    fn process(&self) -> (Storage, Arc<Runtime>) {
        let now = self.now_millis.clone();
        let runtime = Runtime::builder()
            .threads(2)
            .memory_limit(self.memory_limit)
            .clock(move || now.load(Ordering::SeqCst));
        (Storage::new(Arc::new(self.store.clone()), "t".into()), runtime.build().unwrap())
    }

    pub(crate) async fn try_create(&self, definition: TableDefinition) -> tarn_table::Result<Table> {
        let (storage, runtime) = self.process();
        Table::create("db.t", storage, runtime, definition).await
    }

    pub(crate) async fn create(&self, columns: &str, key: &str, options: &[(&str, &str)]) -> Table {
        self.try_create(definition(columns, key, options)).await.unwrap()
    }

    pub(crate) async fn try_open(&self) -> tarn_table::Result<Table> {
        let (storage, runtime) = self.process();
        Table::open("db.t", storage, runtime).await
    }

    pub(crate) async fn open(&self) -> Table {
        self.try_open().await.unwrap()
    }

    /// Copies the table into `database`, and returns its folder.
    pub(crate) async fn copy_to(&self, database: &std::path::Path) -> std::path::PathBuf {
        for (path, bytes) in self.files().await {
            let file = database.join(path);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, bytes).unwrap();
        }
        database.join("t")
    }

    pub(crate) async fn files(&self) -> Vec<(String, Vec<u8>)> {
        let mut files = Vec::new();
        for object in self.store.list(None).try_collect::<Vec<_>>().await.unwrap() {
            let bytes = object_store::ObjectStoreExt::get(&self.store, &object.location)
                .await
                .unwrap()
                .bytes()
                .await
                .unwrap();
            files.push((object.location.to_string(), bytes.into()));
        }
        files
    }

    /// The stored paths that contain `part`.
    pub(crate) async fn paths(&self, part: &str) -> Vec<String> {
        let all: Vec<_> = self.store.list(None).try_collect().await.unwrap();
        all.into_iter().map(|object| object.location.to_string()).filter(|path| path.contains(part)).collect()
    }
}

/// The columns that some row of `rows` names.
pub(crate) fn batch(table: &Table, rows: &[Value]) -> RecordBatch {
    let schema = table.arrow_schema();
    let named = schema.fields().iter().filter(|field| rows.iter().any(|row| row.get(field.name()).is_some()));
    // Writers take text in two forms, and batches of an odd size have the other.
    let form = |of: &DataType| {
        if *of == DataType::Utf8View && rows.len() % 2 == 1 { DataType::Utf8 } else { of.clone() }
    };
    let fields: Vec<ArrowField> =
        named.map(|field| ArrowField::new(field.name(), form(field.data_type()), true)).collect();
    let mut decoder = arrow::json::ReaderBuilder::new(Arc::new(Schema::new(fields)))
        .with_batch_size(rows.len())
        .build_decoder()
        .unwrap();
    decoder.serialize(rows).unwrap();
    decoder.flush().unwrap().unwrap()
}

/// A row with `"_kind": "-D"` is a delete.
pub(crate) async fn stage(table: &Table, rows: &[Value]) -> tarn_table::Result<TableWriter> {
    let kinds =
        rows.iter().map(|row| if row["_kind"] == "-D" { RowKind::Delete } else { RowKind::Insert }).collect();
    let mut writer = table.writer()?;
    writer.write_changes(batch(table, rows), kinds).await?;
    Ok(writer)
}

pub(crate) async fn commit(table: &Table, rows: &[Value]) {
    let committed = stage(table, rows).await.unwrap().commit().await.unwrap();
    assert!(committed.maintenance_error.is_none(), "{:?}", committed.maintenance_error);
}

pub(crate) async fn try_read(scan: Scan) -> tarn_table::Result<Vec<Value>> {
    let mut rows = json_rows(&scan.stream().await?.try_collect::<Vec<_>>().await?);
    rows.sort_by_cached_key(|row| (row["id"].as_i64(), row.to_string()));
    Ok(rows)
}

/// Sorted by `id`.
pub(crate) async fn rows(table: &Table) -> Vec<Value> {
    try_read(table.scan()).await.unwrap()
}

/// How many rows pass `filter`, and what it took to find them.
pub(crate) async fn search(table: &Table, filter: Predicate) -> (usize, ScanCounts) {
    let scan = table.scan().filter(filter);
    let batches: Vec<RecordBatch> = scan.clone().stream().await.unwrap().try_collect().await.unwrap();
    (batches.iter().map(RecordBatch::num_rows).sum(), scan.counts())
}

pub(crate) fn is(column: usize, value: i64) -> Predicate {
    Predicate::Compare(column, Comparison::Equal, Datum::Int(value))
}

pub(crate) fn is_text(column: usize, value: &str) -> Predicate {
    Predicate::Compare(column, Comparison::Equal, Datum::Bytes(value.into()))
}

/// A seeded number that looks random.
pub(crate) fn scatter(seed: i64) -> i64 {
    let mixed = ((seed + 1) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 24) as i64
}

//! What a simulation draws: a table's options, and the steps to take on it.

use proptest::prelude::*;
use tarn_table::{Comparison, Table};
use tarn_testkit::{Change, Engine, Fault, Function};

use crate::support::Lake;

pub(super) const WIDTH: usize = 6;
pub(super) const KEYS: i64 = 12;

/// One commit of several batches.
pub(super) type Batches = Vec<Vec<Change>>;

#[derive(Debug, Clone)]
pub(super) enum Step {
    /// Writers that run at the same time.
    Commit(Vec<Batches>),
    /// As SQL does them: read the rows of a key, and edit those. An update sets the last column.
    Delete(i64),
    Update(i64, Option<i64>),
    /// Replaces partition 0.
    Overwrite(Vec<Change>),
    Compact,
    CompactManifests,
    Rescale(u32),
    Expire,
    Tag,
    /// To one of the snapshots or tags that remain.
    Rollback(usize),
    Erase(i64),
    Reopen,
    /// Compare one column with a value, and read another.
    Query(usize, Comparison, i64, usize),
}

/// A step, and perhaps the storage request of it that fails.
pub(super) type Steps = Vec<(Step, Option<(usize, Fault)>)>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Partitions {
    None,
    InKey,
    Moving,
}

#[derive(Debug, Clone)]
pub(super) struct Setup {
    /// -1 is dynamic.
    pub(super) buckets: i32,
    pub(super) partitions: Partitions,
    pub(super) mode: &'static [(&'static str, &'static str)],
    tiny_files: bool,
    trigger: u32,
}

const MODES: [&[(&str, &str)]; 9] = [
    &[],
    &[],
    &[("changelog-producer", "input")],
    &[("changelog-producer", "lookup")],
    &[("changelog-producer", "full-compaction")],
    &[("full-compaction.delta-commits", "1")],
    &[("changelog-producer", "full-compaction"), ("full-compaction.delta-commits", "9")],
    &[("deletion-vectors.enabled", "true")],
    &[
        ("deletion-vectors.enabled", "true"),
        ("deletion-vectors.bitmap64", "true"),
        ("changelog-producer", "lookup"),
        ("num-levels", "3"),
    ],
];

/// Few keys and values, so that collisions and ties are common.
pub(super) fn steps() -> impl Strategy<Value = Steps> {
    let values = prop::collection::vec(prop::option::weighted(0.6, 0..4i64), WIDTH);
    let change = (0..KEYS, 0..3i64, values, prop::bool::weighted(0.25))
        .prop_map(|(key, partition, values, delete)| Change { key, partition, values, delete });
    let batch = prop::collection::vec(change, 1..7);
    let comparison = prop::sample::select(vec![
        Comparison::Equal,
        Comparison::NotEqual,
        Comparison::Less,
        Comparison::GreaterOrEqual,
    ]);
    let step = prop_oneof![
        20 => prop::collection::vec(prop::collection::vec(batch.clone(), 1..3), 1..3).prop_map(Step::Commit),
        4 => (0..KEYS).prop_map(Step::Delete),
        3 => (0..KEYS, prop::option::of(0..4i64)).prop_map(|(key, value)| Step::Update(key, value)),
        1 => batch.prop_map(Step::Overwrite),
        2 => Just(Step::Compact),
        1 => Just(Step::CompactManifests),
        1 => (1..4u32).prop_map(Step::Rescale),
        2 => Just(Step::Expire),
        2 => Just(Step::Tag),
        1 => (0..100usize).prop_map(Step::Rollback),
        2 => (0..KEYS).prop_map(Step::Erase),
        1 => Just(Step::Reopen),
        5 => (0..=WIDTH, comparison, 0..4i64, 0..=WIDTH).prop_map(|(column, comparison, value, read)| Step::Query(column, comparison, value, read)),
    ];
    let fault = prop::option::weighted(0.2, (0..90usize, prop::sample::select(Fault::ALL.to_vec())));
    prop::collection::vec((step, fault), 1..28)
}

/// Those that `engine` can have.
pub(super) fn setups(engine: &Engine) -> impl Strategy<Value = Setup> + use<> {
    let modes = match engine {
        Engine::Append => vec![MODES[0]],
        Engine::FirstRow => vec![MODES[0], MODES[3]],
        _ => MODES.to_vec(),
    };
    let can_move = !matches!(engine, Engine::Append)
        && !matches!(engine, Engine::PartialUpdate { groups, .. } if !groups.is_empty());
    let partitions =
        [Partitions::None, Partitions::InKey, Partitions::Moving][..2 + usize::from(can_move)].to_vec();
    (
        prop::sample::select(vec![-1, 1, 1, 3]),
        prop::sample::select(partitions),
        prop::sample::select(modes),
        any::<bool>(),
        2..9u32,
    )
        .prop_map(|(buckets, partitions, mode, tiny_files, trigger)| Setup {
            buckets,
            partitions,
            mode,
            tiny_files,
            trigger,
        })
}

/// Of the table's column at this position.
pub(super) fn name(column: usize) -> String {
    column.checked_sub(1).map_or("id".into(), |value| format!("c{value}"))
}

impl Setup {
    pub(super) async fn create(&self, lake: &Lake, engine: &Engine) -> Table {
        let mut options: Vec<(String, String)> = Vec::new();
        let mut set = |key: &str, value: &str| options.push((key.into(), value.into()));
        set("bucket", &self.buckets.to_string());
        set("num-sorted-run.compaction-trigger", &self.trigger.to_string());
        set("compaction.min.file-num", &self.trigger.to_string());
        set("manifest.merge-min-count", "3");
        set("snapshot.num-retained.min", "1");
        set("dynamic-bucket.target-row-num", "3");
        self.mode.iter().for_each(|(key, value)| set(key, value));
        if self.partitions != Partitions::None {
            set("partition", "p");
        }
        if self.tiny_files {
            [("write-buffer-size", "1"), ("target-file-size", "150"), ("manifest.target-file-size", "9kb")]
                .iter()
                .for_each(|(key, value)| set(key, value));
        }
        let list =
            |columns: &[usize]| columns.iter().map(|column| name(column + 1)).collect::<Vec<_>>().join(",");
        match engine {
            Engine::Append if self.buckets > 0 => set("bucket-key", "id"),
            Engine::Deduplicate { time, earliest } if !time.is_empty() => {
                set("sequence.field", &list(time));
                set("sequence.field.sort-order", if *earliest { "descending" } else { "ascending" });
            }
            Engine::Append | Engine::Deduplicate { .. } => {}
            Engine::FirstRow => set("merge-engine", "first-row"),
            Engine::PartialUpdate { groups, removes } => {
                set("merge-engine", "partial-update");
                for group in groups {
                    set(
                        &format!("fields.{}.sequence-group", list(&group.time)),
                        &list(&[&group.values[..], &group.sums].concat()),
                    );
                    group
                        .sums
                        .iter()
                        .for_each(|column| set(&format!("fields.c{column}.aggregate-function"), "sum"));
                }
                match groups.first() {
                    Some(main) if *removes => {
                        set("partial-update.remove-record-on-sequence-group", &list(&main.time))
                    }
                    _ => set("partial-update.remove-record-on-delete", &removes.to_string()),
                }
            }
            Engine::Aggregation { functions, removes } => {
                set("merge-engine", "aggregation");
                set("aggregation.remove-record-on-delete", &removes.to_string());
                for (column, function) in functions.iter().enumerate() {
                    let (name, ignores) = match function {
                        Function::Sum => ("sum", false),
                        Function::Last => ("last_value", false),
                        Function::LastNonNull => ("last_non_null_value", false),
                        Function::Max => ("max", true),
                        Function::LastIgnoringDeletes => ("last_value", true),
                    };
                    set(&format!("fields.c{column}.aggregate-function"), name);
                    set(&format!("fields.c{column}.ignore-retract"), &(ignores && !removes).to_string());
                }
            }
        }
        let key = match (engine, self.partitions) {
            (Engine::Append, _) => "",
            (_, Partitions::Moving) => "id",
            _ => "p,id",
        };
        let options: Vec<_> = options.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        lake.create(
            "id BIGINT; c0 BIGINT; c1 INT; c2 BIGINT; c3 INT; c4 BIGINT; c5 INT; p INT",
            key,
            &options,
        )
        .await
    }
}

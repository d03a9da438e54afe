//! What each merge engine promises, stated one change at a time with no files, levels or batches.

use std::collections::BTreeMap;

/// The values of a row, apart from its key and its partition.
pub type Row = Vec<Option<i64>>;

#[derive(Debug, Clone)]
pub struct Change {
    pub key: i64,
    pub partition: i64,
    pub values: Row,
    pub delete: bool,
}

/// Columns are indexes into a [`Row`].
#[derive(Debug, Clone)]
pub enum Engine {
    /// Every row is kept.
    Append,
    /// The greatest time wins, or the least if `earliest`. A null time loses, and the later change
    /// wins a tie.
    Deduplicate {
        time: Vec<usize>,
        earliest: bool,
    },
    FirstRow,
    /// Columns outside the groups keep their last non-null. With `removes`, a delete takes the whole
    /// row: any delete, or where there are groups, one that is not older in the first.
    PartialUpdate {
        groups: Vec<Group>,
        removes: bool,
    },
    Aggregation {
        functions: Vec<Function>,
        removes: bool,
    },
}

#[derive(Debug, Clone)]
pub struct Group {
    pub time: Vec<usize>,
    pub values: Vec<usize>,
    pub sums: Vec<usize>,
}

#[derive(Debug, Clone, Copy)]
pub enum Function {
    Sum,
    Last,
    LastNonNull,
    /// Ignores deletes.
    Max,
    /// Ignores deletes.
    LastIgnoringDeletes,
}

#[derive(Debug, Clone)]
struct Stored {
    partition: i64,
    values: Row,
    is_visible: bool,
    /// The values are the times that a row must reach to bring the key back.
    is_removed: bool,
}

/// A table's rows.
#[derive(Debug, Clone)]
pub struct Model {
    engine: Engine,
    keys: BTreeMap<i64, Vec<Stored>>,
}

fn pick(row: &Row, columns: &[usize]) -> Row {
    columns.iter().map(|column| row[*column]).collect()
}

fn add(total: Option<i64>, value: Option<i64>, delete: bool) -> Option<i64> {
    value.map(|value| total.unwrap_or(0) + if delete { -value } else { value }).or(total)
}

impl Group {
    fn is_carried(&self, row: &Row) -> bool {
        pick(row, &self.time).iter().any(Option::is_some)
    }

    fn is_reached(&self, row: &Row, stored: &Row) -> bool {
        self.is_carried(row) && pick(row, &self.time) >= pick(stored, &self.time)
    }
}

impl Stored {
    fn new(change: &Change) -> Self {
        Self {
            partition: change.partition,
            values: vec![None; change.values.len()],
            is_visible: false,
            is_removed: false,
        }
    }

    fn remove(&mut self, times: &Row, groups: &[Group]) {
        let is_time = |column: &usize| groups.iter().any(|group| group.time.contains(column));
        self.values = (0..times.len()).map(|column| times[column].filter(|_| is_time(&column))).collect();
        (self.is_visible, self.is_removed) = (false, true);
    }

    fn update_partly(&mut self, change: &Change, groups: &[Group], removes: bool) {
        let (row, reviving) = (&change.values, if removes { &groups[..1] } else { groups });
        let is_current = reviving.iter().any(|group| group.is_reached(row, &self.values));
        // With sums, a delete is a row of opposite amounts.
        let shows = !change.delete || groups.iter().any(|group| !group.sums.is_empty());
        let is_timeless = !removes && !groups.iter().any(|group| group.is_carried(row));
        if self.is_removed && !is_current && !is_timeless {
            return;
        }
        if change.delete && removes && is_current {
            return self.remove(row, reviving);
        }
        for (column, value) in row.iter().enumerate() {
            let group = groups.iter().find(|group| {
                [&group.time, &group.values, &group.sums].iter().any(|columns| columns.contains(&column))
            });
            if group.is_none() && !change.delete {
                self.values[column] = value.or(self.values[column]);
            }
        }
        for group in groups.iter().filter(|group| group.is_carried(row)) {
            if group.is_reached(row, &self.values) {
                group.time.iter().for_each(|column| self.values[*column] = row[*column]);
                group
                    .values
                    .iter()
                    .for_each(|column| self.values[*column] = row[*column].filter(|_| !change.delete));
            }
            group.sums.iter().for_each(|column| {
                self.values[*column] = add(self.values[*column], row[*column], change.delete)
            });
        }
        (self.is_visible, self.is_removed) = (self.is_visible || shows, self.is_removed && !shows);
    }

    fn aggregate(&mut self, change: &Change, functions: &[Function]) {
        for ((total, value), function) in self.values.iter_mut().zip(&change.values).zip(functions) {
            *total = match (function, change.delete) {
                (Function::Sum, delete) => add(*total, *value, delete),
                (Function::Last | Function::LastIgnoringDeletes, false) => *value,
                (Function::LastNonNull, false) => value.or(*total),
                (Function::Max, false) => *value.max(total),
                (Function::Last, true) => None,
                (Function::LastNonNull, true) => total.filter(|_| value.is_none()),
                (Function::Max | Function::LastIgnoringDeletes, true) => *total,
            };
        }
    }
}

impl Model {
    pub fn new(engine: Engine) -> Self {
        Self { engine, keys: BTreeMap::new() }
    }

    pub fn apply(&mut self, change: &Change) {
        let whole =
            Stored { values: change.values.clone(), is_visible: !change.delete, ..Stored::new(change) };
        let rows = self.keys.entry(change.key).or_default();
        let is_first = rows.is_empty();
        match &self.engine {
            Engine::Append => rows.push(whole),
            Engine::FirstRow => rows.extend(is_first.then_some(whole)),
            Engine::Deduplicate { time, earliest } => {
                let rank = |row: &Row| {
                    pick(row, time)
                        .into_iter()
                        .map(|time| time.map(|time| if *earliest { -time } else { time }))
                        .collect::<Row>()
                };
                if rows.first().is_none_or(|stored| rank(&change.values) >= rank(&stored.values)) {
                    *rows = vec![whole];
                }
            }
            Engine::PartialUpdate { groups, removes: true } if groups.is_empty() && change.delete => {
                rows.clear()
            }
            Engine::Aggregation { removes: true, .. } if change.delete => rows.clear(),
            Engine::PartialUpdate { groups, removes } => {
                rows.extend(is_first.then(|| Stored::new(change)));
                rows[0].update_partly(change, groups, *removes && !groups.is_empty());
            }
            Engine::Aggregation { functions, .. } => {
                rows.extend(is_first.then(|| Stored::new(change)));
                rows[0].aggregate(change, functions);
                // As in Paimon, only a key's single delete leaves no row.
                rows[0].is_visible = !(is_first && change.delete);
            }
        }
    }

    /// A DELETE statement. A visible row's history is forgotten, except for the times it had reached.
    pub fn delete(&mut self, key: i64) {
        let Some(stored) =
            self.keys.get_mut(&key).and_then(|rows| rows.first_mut()).filter(|stored| stored.is_visible)
        else {
            return;
        };
        match &self.engine {
            Engine::Deduplicate { .. } => stored.is_visible = false,
            Engine::PartialUpdate { groups, removes }
                if !groups.is_empty() && (!removes || groups[0].is_carried(&stored.values)) =>
            {
                stored.remove(&stored.values.clone(), if *removes { &groups[..1] } else { groups })
            }
            _ => self.forget(|stored, _| stored == key),
        }
    }

    /// An UPDATE statement.
    pub fn update(&mut self, key: i64, column: usize, value: Option<i64>) {
        self.keys
            .get_mut(&key)
            .into_iter()
            .flatten()
            .filter(|stored| stored.is_visible)
            .for_each(|stored| stored.values[column] = value);
    }

    /// Leaves no trace of the rows whose key and partition match.
    pub fn forget(&mut self, matches: impl Fn(i64, i64) -> bool) {
        self.keys.iter_mut().for_each(|(key, rows)| rows.retain(|stored| !matches(*key, stored.partition)));
    }

    /// Each row's key, partition and values.
    pub fn rows(&self) -> Vec<(i64, i64, Row)> {
        let rows = self.keys.iter().flat_map(|(key, rows)| rows.iter().map(move |stored| (*key, stored)));
        rows.filter(|(_, stored)| stored.is_visible)
            .map(|(key, stored)| (key, stored.partition, stored.values.clone()))
            .collect()
    }
}

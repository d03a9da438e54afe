//! What each merge engine promises, stated over a key's whole history with no files or levels.

use std::collections::BTreeMap;

/// The values of a row, apart from its key.
pub type Row = Vec<Option<i64>>;

#[derive(Debug, Clone)]
pub struct Change {
    pub key: i64,
    pub values: Row,
    pub delete: bool,
}

/// Columns are indexes into a [`Row`].
#[derive(Debug, Clone)]
pub enum Model {
    /// The greatest time wins, or the least if `earliest`. A null time loses, and the later change
    /// wins a tie.
    Deduplicate { time: Vec<usize>, earliest: bool },
    /// Each group is its time columns and its value columns. Other columns keep their last non-null.
    PartialUpdate { groups: Vec<(Vec<usize>, Vec<usize>)> },
    /// Every row is kept.
    Append,
}

impl Model {
    /// The table's rows after `changes`, sorted.
    pub fn rows(&self, changes: &[Change]) -> Vec<(i64, Row)> {
        let mut histories: BTreeMap<i64, Vec<&Change>> = BTreeMap::new();
        for change in changes {
            histories.entry(change.key).or_default().push(change);
        }
        let mut rows: Vec<_> = histories
            .into_iter()
            .flat_map(|(key, history)| self.resolve(&history).into_iter().map(move |row| (key, row)))
            .collect();
        rows.sort();
        rows
    }

    /// A DELETE statement. A visible row's history is forgotten, except for the times it had reached.
    pub fn delete(&self, changes: &mut Vec<Change>, key: i64) {
        let Some((_, values)) = self.rows(changes).into_iter().find(|(visible, _)| *visible == key) else {
            return;
        };
        changes.retain(|change| change.key != key);
        if !matches!(self, Self::Append) {
            changes.push(Change { key, values, delete: true });
        }
    }

    fn resolve(&self, history: &[&Change]) -> Vec<Row> {
        let pick = |change: &Change, columns: &[usize]| {
            columns.iter().map(|column| change.values[*column]).collect::<Row>()
        };
        match self {
            Self::Append => history.iter().map(|change| change.values.clone()).collect(),
            Self::Deduplicate { time, earliest } => {
                let rank = |change: &&&Change| {
                    pick(change, time)
                        .into_iter()
                        .map(|time| time.map(|time| if *earliest { -time } else { time }))
                        .collect::<Row>()
                };
                history
                    .iter()
                    .max_by_key(rank)
                    .filter(|winner| !winner.delete)
                    .map(|winner| winner.values.clone())
                    .into_iter()
                    .collect()
            }
            Self::PartialUpdate { .. } if history.iter().all(|change| change.delete) => Vec::new(),
            Self::PartialUpdate { groups } => {
                let last_non_null = |column: usize| {
                    history
                        .iter()
                        .rev()
                        .filter(|change| !change.delete)
                        .find_map(|change| change.values[column])
                };
                let mut row: Row = (0..history[0].values.len()).map(last_non_null).collect();
                for (time, values) in groups {
                    let carrying =
                        history.iter().filter(|change| pick(change, time).iter().any(Option::is_some));
                    let newest = carrying.max_by_key(|change| pick(change, time));
                    time.iter()
                        .for_each(|column| row[*column] = newest.and_then(|newest| newest.values[*column]));
                    values.iter().for_each(|column| {
                        row[*column] =
                            newest.filter(|newest| !newest.delete).and_then(|newest| newest.values[*column])
                    });
                }
                vec![row]
            }
        }
    }
}

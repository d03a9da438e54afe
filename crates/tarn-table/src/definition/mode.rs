//! When a table's rows are merged, and what its writers owe to readers of its changes.

use super::options::Stored;
use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Changelog {
    None,
    /// The rows as they were written.
    Input,
    /// Each key before and after its rows leave level 0.
    Lookup,
    /// Each key before and after a compaction into the top level.
    FullCompaction,
}

#[derive(Debug)]
pub(crate) struct Mode {
    /// A row that leaves level 0 is merged with its predecessor, so above that only the lowest level counts.
    pub(crate) looks_up: bool,
    /// The predecessor is then marked in a deletion vector.
    pub(crate) has_vectors: bool,
    pub(crate) wide_vectors: bool,
    /// Rows count only once they leave level 0, and then each key is in one file, so scans merge nothing.
    pub(crate) hides_level_0: bool,
    pub(crate) changelog: Changelog,
    /// An update that changes nothing is left out of the changelog.
    pub(crate) logs_only_differences: bool,
    /// Copy-on-write: every so many commits end in a full compaction.
    pub(crate) full_compaction_commits: Option<i64>,
}

impl Mode {
    pub(super) fn parse(stored: Stored<'_>, has_key: bool, is_first_row: bool) -> Result<Self> {
        let is_set = |key| Ok::<_, crate::Error>(has_key && stored.flag(key)? == Some(true));
        let changelog =
            match stored.choice("changelog-producer", &["none", "input", "lookup", "full-compaction"])? {
                Some("input") => Changelog::Input,
                Some("lookup") => Changelog::Lookup,
                Some("full-compaction") => Changelog::FullCompaction,
                _ => Changelog::None,
            };
        let has_vectors = is_set("deletion-vectors.enabled")?;
        let hides_level_0 = has_vectors || is_first_row;
        Ok(Self {
            looks_up: hides_level_0 || changelog == Changelog::Lookup || is_set("force-lookup")?,
            has_vectors,
            wide_vectors: stored.flag("deletion-vectors.bitmap64")? == Some(true),
            hides_level_0,
            changelog,
            logs_only_differences: is_set("changelog-producer.row-deduplicate")?,
            full_compaction_commits: stored
                .count("full-compaction.delta-commits")?
                .or((changelog == Changelog::FullCompaction).then_some(1)),
        })
    }
}

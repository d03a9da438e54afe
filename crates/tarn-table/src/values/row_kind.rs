//! What a row does to its key.

/// The numbers are those of `_VALUE_KIND` in data files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowKind {
    Insert = 0,
    UpdateBefore = 1,
    UpdateAfter = 2,
    Delete = 3,
}

impl RowKind {
    const ALL: [(Self, &str); 4] =
        [(Self::Insert, "+I"), (Self::UpdateBefore, "-U"), (Self::UpdateAfter, "+U"), (Self::Delete, "-D")];

    pub(crate) fn from_stored(number: i8) -> Option<Self> {
        Self::ALL.get(number as usize).map(|(kind, _)| *kind)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::ALL.iter().find(|(_, name)| name.eq_ignore_ascii_case(text)).map(|(kind, _)| *kind)
    }

    /// As in `+I`.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn retracts(self) -> bool {
        matches!(self, Self::UpdateBefore | Self::Delete)
    }
}

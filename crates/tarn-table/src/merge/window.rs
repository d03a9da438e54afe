//! A stretch of merged rows, whose columns are gathered on request.

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::interleave;
use rayon::prelude::*;

use super::{Chunk, Folded, Pick, Side};
use crate::Result;

/// Fewer values than this are not worth handing to another thread.
pub(crate) const MIN_PARALLEL_VALUES: usize = 1 << 15;

pub(crate) enum Window {
    /// Rows that overlapped nothing, and pass as they are.
    Whole(Chunk),
    Folded(Folded),
}

impl Window {
    pub(crate) fn keep(self, wanted: &BooleanBuffer) -> Result<Self> {
        Ok(match self {
            Self::Whole(chunk) => Self::Whole(chunk.keep(wanted)?),
            Self::Folded(folded) => Self::Folded(folded.keep(wanted)),
        })
    }

    /// Which keys have a row from a wanted level.
    pub(crate) fn reaches_levels(&self, wanted: impl Fn(i32) -> bool) -> BooleanBuffer {
        match self {
            Self::Whole(chunk) if wanted(chunk.level) => BooleanBuffer::new_set(chunk.rows),
            Self::Whole(chunk) => BooleanBuffer::new_unset(chunk.rows),
            Self::Folded(folded) => folded.at_levels(wanted).0,
        }
    }

    /// The row that each key has in the wanted levels, as it is stored.
    pub(crate) fn at_levels(&self, wanted: impl Fn(i32) -> bool) -> Result<Side> {
        Ok(match self {
            Self::Whole(chunk) => {
                let present = self.reaches_levels(wanted);
                Side { rows: chunk.clone().keep(&present)?, present }
            }
            Self::Folded(folded) => {
                let (present, rows) = folded.at_levels(wanted);
                Side { present, rows: Self::Folded(rows).into_chunk()? }
            }
        })
    }

    /// `None` when all rows are inserts.
    pub(crate) fn kinds(&self) -> Option<std::sync::Arc<[crate::RowKind]>> {
        match self {
            Self::Whole(chunk) => chunk.kinds.clone(),
            Self::Folded(folded) => folded.kinds(),
        }
    }

    pub(crate) fn without_retractions(self) -> Result<Self> {
        match self.kinds() {
            Some(kinds) => self.keep(&BooleanBuffer::collect_bool(kinds.len(), |row| !kinds[row].retracts())),
            None => Ok(self),
        }
    }

    /// At least these columns, without row kinds or sequence numbers.
    pub(crate) fn gather(&self, wanted: &[usize]) -> Result<Chunk> {
        let folded = match self {
            Self::Whole(chunk) => return Ok(Chunk::new(chunk.rows, chunk.columns.clone())),
            Self::Folded(folded) => folded,
        };
        let columns_per_task = MIN_PARALLEL_VALUES / folded.len().max(1) + 1;
        let arrays: Vec<_> = wanted
            .par_iter()
            .with_min_len(columns_per_task)
            .map(|column| folded.column(*column))
            .collect::<Result<_>>()?;
        let mut columns = vec![None; folded.width()];
        for (column, array) in wanted.iter().zip(arrays) {
            columns[*column] = array;
        }
        Ok(Chunk::new(folded.len(), columns))
    }

    /// Everything that a data file stores.
    pub(crate) fn into_chunk(self) -> Result<Chunk> {
        match &self {
            Self::Whole(chunk) => Ok(chunk.clone()),
            Self::Folded(folded) => {
                let values = self.gather(&Vec::from_iter(0..folded.width()))?;
                Ok(Chunk { sequence: folded.sequence(), kinds: folded.kinds(), ..values })
            }
        }
    }
}

/// Takes a row of `chunks` for each pick, without its kind or sequence number.
pub(crate) fn gather_rows(chunks: &[Chunk], picks: &[Pick]) -> Result<Chunk> {
    let column = |column: usize| {
        gather_column(&chunks.iter().map(|chunk| chunk.columns[column].as_deref()).collect::<Vec<_>>(), picks)
    };
    let columns = (0..chunks.first().map_or(0, |chunk| chunk.columns.len())).into_par_iter();
    Ok(Chunk::new(
        picks.len(),
        columns
            .with_min_len(MIN_PARALLEL_VALUES / picks.len().max(1) + 1)
            .map(column)
            .collect::<Result<_>>()?,
    ))
}

/// Takes a value from `arrays` for each pick. A source that is `None`, or one past the last, gives a null.
pub(crate) fn gather_column(arrays: &[Option<&dyn Array>], picks: &[Pick]) -> Result<Option<ArrayRef>> {
    let Some(example) = arrays.iter().flatten().next() else { return Ok(None) };
    if arrays.iter().flatten().any(|array| array.as_string_opt::<i32>().is_some()) {
        return Ok(gather_text(arrays, picks));
    }
    let is_null = |(source, _): &Pick| arrays.get(*source).is_none_or(Option::is_none);
    if !picks.iter().any(is_null) {
        // Stand-ins without nulls let Arrow skip building a validity mask.
        let sources: Vec<&dyn Array> = arrays.iter().map(|array| array.unwrap_or(*example)).collect();
        return Ok(Some(interleave(&sources, picks)?));
    }
    if picks.iter().all(is_null) {
        return Ok(None);
    }
    let null = new_null_array(example.data_type(), 1);
    let sources: Vec<&dyn Array> = arrays.iter().chain([&None]).map(|array| array.unwrap_or(&null)).collect();
    let picks: Vec<Pick> =
        picks.iter().map(|pick| if is_null(pick) { (arrays.len(), 0) } else { *pick }).collect();
    Ok(Some(interleave(&sources, &picks)?))
}

/// A write buffer may hold text as it came, which becomes views only here.
fn gather_text(arrays: &[Option<&dyn Array>], picks: &[Pick]) -> Option<ArrayRef> {
    let sources: Vec<_> =
        arrays.iter().map(|array| array.map(|array| (array.as_string_opt::<i32>(), array))).collect();
    let text = |&(source, row): &Pick| match (*sources.get(source)?)? {
        (Some(plain), _) => plain.is_valid(row).then(|| plain.value(row)),
        (None, views) => views.is_valid(row).then(|| views.as_string_view().value(row)),
    };
    // Finding some values before copying them lets their cache misses overlap.
    let found = picks.chunks(256).flat_map(|picks| picks.iter().map(text).collect::<Vec<_>>());
    let mut gathered = StringViewBuilder::with_capacity(picks.len());
    found.for_each(|text| gathered.append_option(text));
    let gathered = gathered.finish();
    (gathered.null_count() < gathered.len()).then(|| std::sync::Arc::new(gathered) as ArrayRef)
}

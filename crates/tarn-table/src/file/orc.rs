//! Reads an ORC data file, which is fetched whole.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use bytes::Bytes;
use object_store::path::Path;
use orc_rust::projection::ProjectionMask;
use orc_rust::schema::TimestampPrecision;
use orc_rust::{ArrowReader, ArrowReaderBuilder};
use tarn_format::{DataFile, TableSchema};

use super::reader::{Mapping, ReadRequest, Slot, decode_guarded};
use crate::merge::Chunk;
use crate::values::arrow_type;
use crate::{Error, Result, Table};

pub(super) struct OrcReader {
    table: Table,
    path: Path,
    decoder: Option<Box<Decoder>>,
}

struct Decoder {
    mapping: Mapping,
    /// The library reads all timestamps in one unit. Nanoseconds cannot hold far dates, so only the
    /// columns that need them are read that way, by a reader of their own.
    lanes: Vec<(Vec<Slot>, ArrowReader<Bytes>)>,
    request: ReadRequest,
    allowed: Option<BooleanBuffer>,
    rows_read: usize,
    rows_left: u64,
}

impl OrcReader {
    pub(super) async fn open(
        table: &Table,
        path: Path,
        file: &DataFile,
        written_with: Arc<TableSchema>,
        request: &ReadRequest,
        allowed: Option<BooleanBuffer>,
    ) -> Result<Self> {
        if let Some(counters) = &request.counters {
            counters.opened(&file.name, 0);
            counters.read(0, file.row_count as usize);
        }
        let bytes = table.storage.read(&path).await?;
        let (layout, file, request) = (table.layout.clone(), file.clone(), request.clone());
        let decoder = decode_guarded(table, &path, move || {
            let builder = || ArrowReaderBuilder::try_new(bytes.clone()).map_err(Error::invalid);
            let root = builder()?.file_metadata().root_data_type().clone();
            let names: Vec<&str> = root.children().iter().map(|column| column.name()).collect();
            let mapping = Mapping::new(&layout, &written_with, &file, &request, &names)?;
            let (fine, coarse): (Vec<_>, Vec<_>) = mapping.slots.iter().partition(
                |(_, slot)| matches!(slot, Slot::Column(_, stored) if has_nanoseconds(&arrow_type(stored))),
            );
            let mut lanes = Vec::new();
            for (slots, precision) in
                [(coarse, TimestampPrecision::Microsecond), (fine, TimestampPrecision::Nanosecond)]
            {
                if !slots.is_empty() {
                    let projection = ProjectionMask::named_roots(
                        &root,
                        &slots.iter().map(|(index, _)| names[*index]).collect::<Vec<_>>(),
                    );
                    let reader = builder()?
                        .with_projection(projection)
                        .with_timestamp_precision(precision)
                        .with_batch_size(request.chunk_rows)
                        .build();
                    lanes.push((slots.into_iter().map(|(_, slot)| slot.clone()).collect(), reader));
                }
            }
            Ok(Box::new(Decoder {
                mapping,
                lanes,
                request,
                allowed,
                rows_read: 0,
                rows_left: file.row_count,
            }))
        });
        Ok(Self { decoder: Some(decoder.await?), table: table.clone(), path })
    }

    pub(super) async fn next(&mut self) -> Result<Option<Chunk>> {
        let Some(mut decoder) = self.decoder.take().filter(|decoder| decoder.rows_left > 0) else {
            return Ok(None);
        };
        let (chunk, decoder) =
            decode_guarded(&self.table, &self.path, move || Ok((decoder.next()?, decoder))).await?;
        self.decoder = Some(decoder);
        Ok(Some(chunk))
    }
}

fn has_nanoseconds(of: &arrow::datatypes::DataType) -> bool {
    use arrow::datatypes::{DataType::*, TimeUnit};
    match of {
        Timestamp(unit, _) => *unit == TimeUnit::Nanosecond,
        List(member) | Map(member, _) => has_nanoseconds(member.data_type()),
        Struct(members) => members.iter().any(|member| has_nanoseconds(member.data_type())),
        _ => false,
    }
}

impl Decoder {
    fn next(&mut self) -> Result<Chunk> {
        let miscounted = || Error::invalid("it does not hold the rows that its manifest gives");
        let batches = self
            .lanes
            .iter_mut()
            .map(|(_, reader)| Ok(reader.next().ok_or_else(miscounted)??))
            .collect::<Result<Vec<_>>>()?;
        let rows = batches.first().map_or(self.rows_left.min(1 << 16) as usize, |batch| batch.num_rows());
        self.rows_left = self.rows_left.checked_sub(rows as u64).ok_or_else(miscounted)?;
        let chunk = self.mapping.chunk(
            rows,
            self.lanes.iter().zip(&batches).flat_map(|((slots, _), batch)| slots.iter().zip(batch.columns())),
        )?;
        let mut wanted = self.request.wanted(&self.mapping.layout, &chunk)?;
        if let Some(allowed) = &self.allowed {
            wanted = &wanted & &allowed.slice(self.rows_read, rows);
        }
        self.rows_read += rows;
        chunk.keep(&wanted)
    }
}

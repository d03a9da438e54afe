//! A result that is sent whole, or some rows at a time.

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::data::{FieldDescription, RowDescription};
use pgwire::messages::response::CommandComplete;
use tarn_table::{Error, ErrorKind, Result};

use super::types::Column;
use super::wire::Outgoing;
use crate::engine::{Batches, off_thread};

pub(super) struct Cursor {
    pub(super) columns: Vec<Column>,
    /// As a Bind message gives them.
    pub(super) formats: Vec<i16>,
    pub(super) has_ended: bool,
    batches: Batches,
    /// What is left of the last batch.
    unsent: Option<RecordBatch>,
}

/// No codes mean text, and a single one holds for all.
pub(super) fn is_binary(formats: &[i16], position: usize) -> bool {
    formats.get(if formats.len() == 1 { 0 } else { position }) == Some(&1)
}

pub(super) fn describe(columns: &[Column], formats: &[i16], out: &mut Outgoing) {
    let field = |(position, column): (usize, &Column)| {
        let (name, format) = (column.name.replace('\0', ""), i16::from(is_binary(formats, position)));
        FieldDescription::new(name, 0, 0, column.kind.oid(), column.kind.length(), column.modifier, format)
    };
    out.push(Backend::RowDescription(RowDescription::new(columns.iter().enumerate().map(field).collect())));
}

pub(super) fn push_tag(out: &mut Outgoing, tag: String) {
    out.push(Backend::CommandComplete(CommandComplete::new(tag)));
}

impl Cursor {
    pub(super) fn new(batches: Batches) -> Result<Self> {
        let columns: Vec<_> = batches.schema.fields().iter().map(|field| Column::of(field)).collect();
        if columns.len() > i16::MAX as usize {
            return Err(Error::new(
                ErrorKind::TooLarge,
                format!("the result has more than {} columns", i16::MAX),
            ));
        }
        Ok(Self { columns, formats: Vec::new(), has_ended: false, batches, unsent: None })
    }

    pub(super) fn describe(&self, out: &mut Outgoing) {
        describe(&self.columns, &self.formats, out);
    }

    /// Sends the values as the types that the client expects, unless that would change them.
    pub(super) fn keep_to(&mut self, told: &[Column]) -> Result<()> {
        let fits = |(now, told): (&Column, &Column)| now.kind.fits_in(told.kind) || now.is_untyped;
        if told.len() != self.columns.len() || !self.columns.iter().zip(told).all(fits) {
            // Drivers know these words, and prepare the statement again.
            return Err(Error::unsupported("cached plan must not change result type")
                .with_help("prepare the statement again"));
        }
        self.columns = told.to_vec();
        Ok(())
    }

    /// Sends up to `limit` rows, and the tag if they were the last.
    pub(super) async fn send(&mut self, out: &mut Outgoing, limit: usize) -> Result<()> {
        let mut sent = 0;
        while sent < limit && !self.has_ended {
            let batch = match self.unsent.take() {
                Some(rest) => Some(rest),
                None => self.batches.stream.try_next().await?,
            };
            let Some(batch) = batch else {
                self.has_ended = true;
                break;
            };
            let count = batch.num_rows().min(limit - sent);
            self.unsent = (count < batch.num_rows()).then(|| batch.slice(count, batch.num_rows() - count));
            let kinds: Vec<_> = self
                .columns
                .iter()
                .enumerate()
                .map(|(at, column)| (column.kind, is_binary(&self.formats, at)))
                .collect();
            out.bytes.extend_from_slice(
                &off_thread(batch.slice(0, count), move |batch| data_rows(batch, &kinds)).await?,
            );
            out.flush_if_full().await?;
            sent += count;
        }
        if self.has_ended {
            push_tag(out, format!("SELECT {sent}"));
        }
        Ok(())
    }
}

/// One DataRow message for each row.
fn data_rows(batch: &RecordBatch, kinds: &[(super::types::PgType, bool)]) -> Result<Vec<u8>> {
    let columns =
        batch.columns().iter().zip(kinds).map(|(array, (kind, is_binary))| kind.encode(array, *is_binary));
    let (columns, mut bytes) = (columns.collect::<Result<Vec<_>>>()?, Vec::new());
    for row in 0..batch.num_rows() {
        let length =
            6 + columns.iter().map(|cells| 4 + cells[row].as_ref().map_or(0, Vec::len)).sum::<usize>();
        let length = i32::try_from(length)
            .map_err(|_| Error::new(ErrorKind::TooLarge, "a row is larger than 2 GB"))?;
        bytes.push(b'D');
        bytes.extend(length.to_be_bytes());
        bytes.extend((columns.len() as i16).to_be_bytes());
        for cell in columns.iter().map(|cells| cells[row].as_deref()) {
            bytes.extend(cell.map_or(-1, |cell| cell.len() as i32).to_be_bytes());
            bytes.extend_from_slice(cell.unwrap_or_default());
        }
    }
    Ok(bytes)
}

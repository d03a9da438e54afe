//! Data files: Parquet both ways, and ORC for reading.
//!
//! A primary-key file holds `_KEY_<name>…, _SEQUENCE_NUMBER, _VALUE_KIND`, then every table column.

mod encoder;
mod footer;
mod int96;
mod orc;
mod parquet_reader;
mod parquet_schema;
mod reader;
mod stats;
mod writer;

pub(crate) use int96::decode_int96;
pub(crate) use reader::{FileReader, ReadRequest, row_group_keys};
pub(crate) use writer::{DataWriter, Staging};

const KEY_PREFIX: &str = "_KEY_";
const SEQUENCE_COLUMN: &str = "_SEQUENCE_NUMBER";
const KIND_COLUMN: &str = "_VALUE_KIND";

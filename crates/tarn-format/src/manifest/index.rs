//! `manifest/index-manifest-*`: the complete set of a snapshot's index files.

use super::avro::{self, Record};
use crate::{DeletionRange, FormatError, Result};

const VERSION: i32 = 1;
/// A 32-bit vector's length leaves out its size word and its checksum.
const FRAME_BYTES: u64 = 8;

impl DeletionRange {
    /// The deletion vectors that an index manifest lists. Its other indexes are passed over.
    pub fn decode_all(index_manifest: &[u8]) -> Result<Vec<Self>> {
        Ok(avro::read(index_manifest, VERSION, Self::of_index_file)?.concat())
    }

    fn of_index_file(mut record: Record) -> Result<Vec<Self>> {
        let vectors: Vec<Record> = record.take::<Option<_>>("_DELETIONS_VECTORS_RANGES")?.unwrap_or_default();
        if !vectors.is_empty() && record.take::<Option<String>>("_EXTERNAL_PATH")?.is_some() {
            return Err(FormatError::new("deletion vectors at external paths are not supported"));
        }
        let (index_file, size): (String, u64) = (record.take("_FILE_NAME")?, record.take("_FILE_SIZE")?);
        let range = |mut vector: Record| {
            let [offset, length] =
                [vector.take::<i32>("f1")?, vector.take("f2")?].map(|number| u64::from(number as u32));
            Ok(Self {
                data_file: vector.take("f0")?,
                index_file: index_file.clone(),
                bytes: offset.min(size)..size.min(offset + length + FRAME_BYTES),
            })
        };
        vectors.into_iter().map(range).collect()
    }
}

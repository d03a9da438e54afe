//! Several files as one stream of bytes, so that a server can load them in one commit.
//!
//! Each file is a line of JSON, with its `name` and its `size`, and then that many bytes. An empty line ends the
//! stream, so that one which is cut off between two files is noticed.

use std::io::{self, BufRead, BufReader, Read, Write};

use serde::{Deserialize, Serialize};
use tarn_table::{Error, Result};

use super::{FolderValue, Input, find_inputs};

const MAX_HEADER_BYTES: u64 = 1 << 16;
const MAX_FILES: usize = 100_000;

#[derive(Serialize, Deserialize)]
struct Header {
    name: String,
    size: u64,
    #[serde(default)]
    folders: Vec<FolderValue>,
}

/// Writes the files that `patterns` name, as [`Load::inputs`](crate::Load::inputs) would find them. It blocks.
pub fn write_bundle(patterns: &[String], out: &mut dyn Write) -> Result<()> {
    for mut input in find_inputs(patterns)? {
        let header = Header {
            name: input.name.clone(),
            size: input.size,
            folders: std::mem::take(&mut input.folders),
        };
        let mut send = || {
            writeln!(out, "{}", serde_json::to_string(&header)?)?;
            let sent = io::copy(&mut input.stored()?.take(input.size), out)?;
            if sent == input.size { Ok(()) } else { Err(io::Error::other("it shrank meanwhile")) }
        };
        send().map_err(|cause| Error::io(format!("send {}", input.name), cause))?;
    }
    writeln!(out).and_then(|()| out.flush()).map_err(|cause| Error::io("send the files", cause))
}

/// Copies each file to a temporary one.
pub(crate) fn read_bundle(bytes: impl Read) -> Result<Vec<Input>> {
    let malformed = |cause: String| {
        Error::invalid(format!("the upload is not whole: {cause}"))
            .with_help(r#"send for each file a line such as {"name": "a.csv", "size": 12} and its bytes, then an empty line"#)
    };
    let (mut bytes, mut inputs) = (BufReader::new(bytes), Vec::new());
    while inputs.len() <= MAX_FILES {
        let mut line = Vec::new();
        let read = bytes.by_ref().take(MAX_HEADER_BYTES).read_until(b'\n', &mut line);
        read.map_err(|cause| malformed(cause.to_string()))?;
        if line == b"\n" {
            return if inputs.is_empty() { Err(malformed("it has no file".into())) } else { Ok(inputs) };
        }
        let header: Header = serde_json::from_slice(&line)
            .map_err(|cause| malformed(format!("file {}: {cause}", inputs.len() + 1)))?;
        let mut input = Input::copy_of(&header.name, bytes.by_ref().take(header.size))?;
        if input.size < header.size {
            return Err(malformed(format!(
                "{} has {} of its {} bytes",
                header.name, input.size, header.size
            )));
        }
        input.folders = header.folders;
        inputs.push(input);
    }
    Err(Error::invalid(format!("the upload has more than {MAX_FILES} files")).with_help("load them in parts"))
}

//! `COPY ... TO`. The file appears whole, or not at all.

use std::io::BufWriter;
use std::path::Path;

use futures::TryStreamExt;
use tarn_table::{Error, Result};

use super::count_rows;
use crate::error::blocking;
use crate::parse::Query;
use crate::query::Order;
use crate::{Outcome, OutputFormat, RowWriter, Session};

pub(super) async fn copy(
    session: &Session,
    query: Query,
    path: String,
    format: Option<OutputFormat>,
) -> Result<Outcome> {
    if path.contains("://") {
        return Err(Error::unsupported(format!("cannot write {path}: only local paths are supported")));
    }
    if path.ends_with(".gz") || path.ends_with(".zst") {
        return Err(Error::unsupported(format!("cannot write {path}: COPY does not compress text"))
            .with_help("write Parquet, or compress the file afterwards"));
    }
    let by_name = || Path::new(&path).extension()?.to_str()?.parse().ok();
    let format = format.or_else(by_name).ok_or_else(|| {
        Error::invalid(format!("the name {path} does not tell the format"))
            .with_help("end it in .parquet, .csv, .json or .jsonl, or add STORED AS PARQUET")
    })?;
    let mut batches = session.plan(query, Order::AsStored).await?.run().await?;

    let failure = |cause| Error::io(format!("write {path}"), cause);
    let folder = std::path::absolute(&path).map_err(failure)?.with_file_name("");
    std::fs::create_dir_all(&folder).map_err(failure)?;
    // Made as any file is, and not with a temporary file's private permissions.
    let hidden =
        tempfile::Builder::new().make_in(&folder, |path| std::fs::File::create_new(path)).map_err(failure)?;
    let mut writer = RowWriter::new(
        BufWriter::new(hidden.as_file().try_clone().map_err(failure)?),
        format,
        batches.schema(),
    )?;
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows() as u64;
        writer = blocking(move || writer.write(&batch).map(|()| writer))
            .await
            .map_err(|error| error.within(&path))?;
    }
    blocking(move || writer.finish()).await.map_err(|error| error.within(&path))?;
    hidden.as_file().sync_all().map_err(failure)?;
    hidden.persist(&path).map_err(|refused| failure(refused.error))?;
    Ok(Outcome::Done { message: format!("Wrote {} to {path}", count_rows(rows)), rows })
}

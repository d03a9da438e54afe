//! Copies a source table.
//!
//! A first copy goes in chunks by key, each a query of its own, so it holds nothing for long and can be resumed.
//! The log is then applied from the first chunk's moment on. Where a change must not be applied twice, or where
//! the copy replaces rows, it is one query and one commit.

use futures::TryStreamExt;
use tarn_table::{Error, ErrorKind, Result};

use super::Database;
use super::follower::Follower;
use super::rows::{Outbox, write_row};
use super::shape::{Difference, Shape};
use super::tables::Tracked;
use crate::Phase;

impl<D: Database> Follower<'_, '_, D> {
    /// `old` is the shape that the lake's table was made for, with the way from there if that is known.
    pub(super) async fn copy(
        &mut self,
        name: &str,
        shape: &Shape,
        old: Option<(&Shape, Option<&Difference>)>,
        replaces: bool,
    ) -> Result<()> {
        self.pipeline.monitor.report(Phase::Copying, None);
        let Some((shape, cut)) = self.pipeline.unless_stopped(self.database.begin_snapshot(shape)).await?
        else {
            return self.forget(name).await;
        };
        let found = old.filter(|(_, known)| known.is_none()).map(|(old, _)| D::compare(old, &shape, None));
        let fitted = self
            .fit_lake(
                name,
                &shape,
                old.and_then(|(old, known)| Some((old, known.or(found.as_ref())?))),
                replaces,
            )
            .await;
        if fitted.is_err() {
            return self.database.end_snapshot().await.and(fitted);
        }
        let (replaces, takes_repeats) =
            (replaces && self.pipeline.may_replace(name), self.pipeline.takes_repeats(name));
        // With no way to remove the rows that have been deleted, the log must still do that.
        let is_refresh = old.is_some() && !replaces;
        if is_refresh && let Err(refusal) = self.pipeline.check_repeatable(name) {
            return self.database.end_snapshot().await.and(Err(refusal));
        }
        let limit = (takes_repeats && !replaces && !shape.key.is_empty() && self.is_orderable(&shape))
            .then_some(self.source.chunk_rows);
        let cut = if is_refresh {
            self.tables.get(name).and_then(|table| table.tracked.cut.clone())
        } else {
            Some(cut)
        };
        self.track(name, Tracked { shape, epoch: Some(self.details.epoch), cut, ..Tracked::default() });
        self.pipeline.commit_table(name).await?;
        if replaces {
            self.pipeline.replace_rows(name).await?;
        }
        let copied = self.copy_rows(name, limit).await;
        if copied.is_err() {
            // A table that is paused commits what it has been given.
            self.pipeline.discard(name).await;
        }
        if copied.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Invalid) {
            self.database.end_snapshot().await?;
        }
        copied?;
        self.pipeline.commit_table(name).await?;
        self.copy_chunks(name).await
    }

    fn is_orderable(&self, shape: &Shape) -> bool {
        shape
            .key
            .iter()
            .filter_map(|name| shape.column(name))
            .all(|column| D::literal(column, &super::Cell::Null).is_some())
    }

    /// Goes on with a copy that has begun.
    pub(super) async fn copy_chunks(&mut self, name: &str) -> Result<()> {
        while self.tables[name].tracked.copied_to.is_some() {
            self.pipeline.monitor.report(Phase::Copying, None);
            self.pipeline.checkpoint().await?;
            let old = self.tables[name].tracked.shape.clone();
            match self.database.shapes(Some((&old.schema, &old.name))).await?.pop() {
                None => return self.forget(name).await,
                Some(new) if new.columns != old.columns || new.key != old.key => {
                    return Box::pin(self.copy_again(name, "it was altered meanwhile")).await;
                }
                Some(_) => self.copy_rows(name, Some(self.source.chunk_rows)).await?,
            }
        }
        // An update may need a value that was copied.
        self.pipeline.commit_table(name).await
    }

    async fn copy_rows(&mut self, name: &str, limit: Option<usize>) -> Result<()> {
        let table = &self.tables[name];
        let (Tracked { shape, copied_to, cut, .. }, mut outbox) = (&table.tracked, Outbox::default());
        let sql = D::select(shape, copied_to.as_deref().unwrap_or_default(), limit);
        let (mut rows, mut count, mut last) = (self.database.rows(&sql), 0, Vec::new());
        while let Some(row) = self.pipeline.unless_stopped(rows.try_next()).await? {
            let mut json = br#"{"op":"r","after":"#.to_vec();
            let fault = write_row(&mut json, shape.columns.iter().zip(&row.cells)).err();
            json.push(b'}');
            (count, last) = (count + 1, row.cells);
            if outbox.add(&table.copy_origin, (count as i64, 0), None, json, fault) {
                outbox.flush(self.pipeline).await?;
            }
        }
        drop(rows);
        outbox.flush(self.pipeline).await?;
        let literal = |key: &String| {
            shape
                .columns
                .iter()
                .zip(&last)
                .find(|(column, _)| column.name == *key)
                .and_then(|(column, cell)| D::literal(column, cell))
        };
        let unwritable = || {
            Error::invalid(format!("a key of {shape} cannot be written as SQL"))
                .with_help("raise 'scan.incremental.snapshot.chunk.size'")
        };
        let last_key = (Some(count) == limit)
            .then(|| shape.key.iter().map(literal).collect::<Option<_>>().ok_or_else(unwritable))
            .transpose()?;
        if last_key.is_none() {
            self.pipeline.monitor.log("info", format!("Copied {shape}"));
        }
        let settled_at = if copied_to.is_some() || limit.is_some() && cut.is_none() {
            self.database.log_end().await?
        } else {
            0
        };
        let tracked = &mut self.tables.get_mut(name).expect("it was just read").tracked;
        (tracked.copied_to, tracked.settled_at) = (last_key, settled_at);
        self.store(name);
        Ok(())
    }
}

//! Takes a job's records out of quarantine, if that was asked for. Those that are still bad go back.

use tarn_table::Result;

use super::{BadShare, Pipeline};

impl Pipeline<'_> {
    pub(super) async fn replay(&mut self) -> Result<()> {
        let (asked, mut count) = (self.feed.requests.replays, 0);
        let before = std::mem::replace(&mut self.bad_share, BadShare::new(1.0));
        for name in Vec::from_iter(self.sinks.keys().cloned()) {
            if self.sinks[&name].state.replays != asked && !self.is_paused(&name) {
                count += self.replay_table(&name).await?;
            }
        }
        if let Some(mirror) = self.mirror.as_mut().filter(|mirror| mirror.floor.state.replays != asked) {
            let (ids, messages) = mirror.quarantine.messages().await?;
            (count, mirror.is_replaying) = (count + ids.len(), true);
            Box::pin(self.push(messages)).await?;
            let state = self.state_mut();
            (state.replays, state.replayed) = (asked, ids);
            self.mirror.iter_mut().for_each(|mirror| (mirror.has_news, mirror.is_replaying) = (true, false));
            self.commit().await?;
        }
        if count > 0 {
            self.monitor.log("info", format!("Replayed {count} records from quarantine"));
        }
        self.bad_share = before;
        Ok(())
    }

    async fn replay_table(&mut self, name: &str) -> Result<usize> {
        let (ids, messages) = self.sinks[name].quarantine.messages().await?;
        let (schemas, sink) =
            (self.schemas_for(&messages).await?, self.sinks.get_mut(name).expect("it was listed"));
        if !ids.is_empty() {
            sink.quarantine.prepare_replay(sink.state.serial).await?;
        }
        for run in messages.chunk_by(|a, b| a.origin.payload == b.origin.payload) {
            sink.apply(run.into(), &schemas).await?;
        }
        (sink.state.replays, sink.state.replayed, sink.has_news) = (self.feed.requests.replays, ids, true);
        self.commit().await.map(|()| messages.len())
    }
}

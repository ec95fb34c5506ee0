//! `TAILDIR`: the file follower, with Flume's keys and its position file.

mod positions;
mod settings;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use settings::TAILDIR;

use crate::EventBatch;
use crate::component::Activity;
use crate::disk::Disk;
use crate::ingest::follow::{Follower, Offset};
use crate::ingest::source::Source;
use crate::ingest::{BatchId, ChannelWriter, Position};
use positions::PositionFile;

struct Tailer {
    disk: Arc<dyn Disk>,
    follower: Follower,
    positions: PositionFile,
    phase: Phase,
    write_interval: Duration,
    next_export: Instant,
}

enum Phase {
    /// With the positions that someone else wrote.
    New(Vec<Offset>),
    /// Those are on their way to the channels, the last with this batch. Until they are there and
    /// the position file is rewritten, a crash would apply them again, so nothing is read.
    Importing(Option<BatchId>),
    Running,
}

impl Source for Tailer {
    fn poll(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        if let Phase::New(imports) = &mut self.phase {
            imports.retain(|it| self.follower.groups().containing(&it.path).is_some());
            self.follower.start(writer);
            self.follower.import(imports);
            self.phase = match imports.is_empty() {
                true => Phase::Running,
                false => Phase::Importing(None),
            };
            self.follower.prepare(writer)?;
        }
        if let Phase::Importing(batch) = &mut self.phase {
            if !self.follower.prepare(writer)? {
                return Ok(Activity::Waiting(Some(Duration::from_millis(5))));
            } else if batch.is_none() {
                *batch = Some(writer.send(EventBatch::new(), None)?);
            }
            if !batch.is_some_and(|batch| writer.is_secured(batch)) {
                return Ok(Activity::Waiting(None));
            }
            self.phase = Phase::Running;
        }
        if !self.follower.is_exported && self.disk.now() >= self.next_export {
            self.export(writer);
        }
        let activity = self.follower.poll(writer)?;
        let wait = self.next_export.saturating_duration_since(self.disk.now());
        Ok(activity.and(Activity::Idle((!self.follower.is_exported).then_some(wait))))
    }

    fn continues(&self, place: &Position) -> bool {
        self.follower.continues(place)
    }

    fn stop(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        if !matches!(self.phase, Phase::Running) {
            return Ok(Activity::Idle(None));
        }
        let activity = self.follower.stop(writer)?;
        if matches!(activity, Activity::Idle(_)) {
            self.export(writer);
        }
        Ok(activity)
    }
}

impl Tailer {
    /// Writes the secured positions to the position file.
    fn export(&mut self, writer: &ChannelWriter) {
        let follower = &mut self.follower;
        let written = (self.positions).write(follower.offsets(writer), follower.groups());
        follower.is_exported = written.is_ok() && follower.is_secured(writer);
        match written {
            Ok(()) => follower.reports.clear(&self.positions.path),
            Err(error) => {
                let problem = format_args!("is out of date, which loses nothing: {error:#}");
                follower.reports.warn(&self.positions.path, problem);
            }
        }
        self.next_export = self.disk.now() + self.write_interval.max(Duration::from_millis(10));
    }
}

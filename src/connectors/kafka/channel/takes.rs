//! The records that a Kafka channel has read, until their takes commit.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::channel::SeqSet;
use crate::channel::events::Run;
use crate::channel::queue::{Capacity, Queue};
use crate::connectors::kafka::consumer::{Chunk, ReadEpoch};
use crate::wal::{LogId, Seq, Timestamp};

/// Numbers events as they are read, so a record that is read again is a new event.
#[derive(Default)]
pub(super) struct Takes {
    opening: LogId,
    pub queue: Queue,
    next_seq: Seq,
    delivered: SeqSet,
    /// The chunks that have undelivered events, and those after them.
    open: VecDeque<OpenChunk>,
    /// What is in the queue or out with a taker.
    pub held: Capacity,
}

struct OpenChunk {
    epoch: ReadEpoch,
    first: Seq,
    /// For each event, the offset after its record.
    ends: Vec<u64>,
    /// The offset after the chunk, whose last records may have gone to dead letters.
    end: u64,
}

impl Takes {
    pub fn new(opening: LogId) -> Self {
        Self {
            opening,
            ..Self::default()
        }
    }

    /// Offers a chunk's events to takers, but for the rejected ones.
    pub fn add(&mut self, mut chunk: Chunk) {
        let end = chunk.end();
        if !chunk.rejections.is_empty() {
            let mut is_kept = vec![true; chunk.ends.len()];
            for rejection in &chunk.rejections {
                is_kept[rejection.index] = false;
            }
            let (mut for_events, mut for_ends) = (is_kept.iter(), is_kept.iter());
            chunk.events.retain(|_| for_events.next() == Some(&true));
            chunk.ends.retain(|_| for_ends.next() == Some(&true));
        }
        let first = self.next_seq;
        if !chunk.events.is_empty() {
            let events = Arc::new(chunk.events);
            let run = Run::new(first, Timestamp::now(), Some(self.opening), events);
            self.next_seq = run.seqs().end;
            self.held += run.room();
            self.queue.offer(run);
        }
        self.open.push_back(OpenChunk {
            epoch: chunk.epoch,
            first,
            ends: chunk.ends,
            end,
        });
    }

    /// Notes that runs are delivered, and says how many events they had.
    pub fn acknowledge(&mut self, runs: &[Run]) -> u64 {
        let freed = self.queue.acknowledge(runs);
        self.held -= freed;
        self.delivered.extend(runs.iter().map(Run::seqs));
        freed.events
    }

    pub fn delivered_before(&self) -> Seq {
        self.delivered.first_missing()
    }

    /// Tells `done` the offsets before which every record is delivered.
    pub fn report(&mut self, mut done: impl FnMut(&ReadEpoch, u64)) {
        let delivered = self.delivered_before();
        while let Some(chunk) = self.open.front() {
            let count = (delivered - chunk.first) as usize;
            if count < chunk.ends.len() {
                if let Some(last) = count.checked_sub(1) {
                    done(&chunk.epoch, chunk.ends[last]);
                }
                return;
            }
            done(&chunk.epoch, chunk.end);
            self.open.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connectors::kafka::consumer::Partition;
    use crate::ingest::interceptor::Rejection;

    #[test]
    fn offsets_never_pass_an_event_that_is_still_out() {
        let mut takes = Takes::default();
        for (ends, rejected) in [(vec![11, 12, 15, 16], vec![1, 3]), (vec![17], vec![0])] {
            let partition = Partition {
                topic: "t".into(),
                index: 0,
            };
            let rejection = |index| Rejection {
                index,
                reason: String::new(),
            };
            takes.add(Chunk {
                epoch: ReadEpoch { partition, id: 1 },
                start: ends[0] - 1,
                events: ends.iter().map(|_| "event").collect(),
                ends,
                rejections: rejected.into_iter().map(rejection).collect(),
            });
        }
        let [first, second] = [(); 2].map(|()| {
            let (mut wanted, mut runs) = (
                Capacity {
                    events: 1,
                    bytes: 99,
                },
                Vec::new(),
            );
            takes.queue.take(&mut wanted, None, &mut runs);
            runs
        });
        let mut reported = Vec::new();
        takes.acknowledge(&second);
        takes.report(|_, end| reported.push(end));
        assert_eq!(reported, [0; 0]);
        takes.acknowledge(&first);
        takes.report(|_, end| reported.push(end));
        assert_eq!(reported, [16, 17]);
        assert_eq!(takes.held, Capacity::default());
    }
}

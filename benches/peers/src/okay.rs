//! okaywal, with one chunk for each batch. It has no takes, so its events are read back by a
//! checkpoint, between the timed parts.

use std::io;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use okaywal::{Configuration, Entry, EntryId, LogManager, SegmentReader, WriteAheadLog};

use crate::work::{BODY_BYTES, Checker, Log, Producer};

pub struct Okay {
    log: WriteAheadLog,
    queued: AtomicUsize,
    chunks: Mutex<Receiver<Vec<u8>>>,
}

#[derive(Debug)]
struct ReadBack(SyncSender<Vec<u8>>);

impl LogManager for ReadBack {
    fn recover(&mut self, _: &mut Entry<'_>) -> io::Result<()> {
        Ok(())
    }

    fn checkpoint_to(
        &mut self,
        _: EntryId,
        entries: &mut SegmentReader,
        _: &WriteAheadLog,
    ) -> io::Result<()> {
        while let Some(mut entry) = entries.read_entry()? {
            for chunk in entry.read_all_chunks()?.unwrap_or_default() {
                self.0.send(chunk).unwrap();
            }
        }
        Ok(())
    }
}

impl Okay {
    pub fn open(dir: &Path) -> Self {
        let (sender, chunks) = sync_channel(1);
        let config = Configuration::default_for(dir)
            .preallocate_bytes(64 << 20)
            .checkpoint_after_bytes(u64::MAX)
            .buffer_bytes(1 << 20);
        Self {
            log: config.open(ReadBack(sender)).unwrap(),
            queued: AtomicUsize::new(0),
            chunks: Mutex::new(chunks),
        }
    }
}

impl Log for Okay {
    fn producer(&self, _: usize) -> Producer<'_> {
        Box::new(|bodies| {
            let mut entry = self.log.begin_entry().unwrap();
            entry.write_chunk(bodies.as_flattened()).unwrap();
            entry.commit().unwrap();
            self.queued.fetch_add(bodies.len(), Relaxed);
        })
    }

    fn take(&self, _: usize, checker: &mut Checker) -> usize {
        let (queued, chunks) = (self.queued.swap(0, Relaxed), self.chunks.lock().unwrap());
        self.log.checkpoint_active().unwrap();
        let mut seen = 0;
        while seen < queued {
            let chunk = chunks.recv_timeout(Duration::from_secs(60)).unwrap();
            chunk.chunks(BODY_BYTES).for_each(|body| checker.see(body));
            seen += chunk.len() / BODY_BYTES;
        }
        seen
    }

    /// Nothing says when the checkpoint has put its file back for reuse.
    fn reclaim(&self) {
        std::thread::sleep(Duration::from_millis(50));
    }
}

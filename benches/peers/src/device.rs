//! No log at all: each batch's size, in whole blocks, is written with `O_DIRECT` over blocks that
//! were written before, and then `fdatasync` is called. Nothing is copied, checksummed or read.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use penstock::disk::{self, Access, AlignedBuffer, BLOCK_BYTES, Open};

use crate::work::{BODY_BYTES, Checker, Log, Producer};

const FILE_BYTES: usize = 64 << 20;
const FILL_BYTES: usize = 2 << 20;

/// In huge pages, which the device takes fastest.
fn filled(len: usize) -> AlignedBuffer {
    let mut buffer = AlignedBuffer::default();
    buffer.use_huge_pages(len);
    buffer.resize(len);
    buffer.bytes_mut().fill(b'x');
    buffer
}

pub struct Device {
    path: PathBuf,
    events: AtomicUsize,
}

impl Device {
    pub fn open(dir: &Path) -> Self {
        let path = dir.join("raw");
        let mut file = disk::os()
            .open(&path, Open::Create(Access::Private))
            .unwrap();
        let mut buffer = filled(FILL_BYTES);
        for offset in (0..FILE_BYTES).step_by(FILL_BYTES) {
            file.write_at(buffer.aligned_for(0), offset as u64).unwrap();
        }
        file.sync().unwrap();
        let events = AtomicUsize::new(0);
        Self { path, events }
    }
}

impl Log for Device {
    fn producer(&self, _: usize) -> Producer<'_> {
        let mut file = disk::os().open(&self.path, Open::Write).unwrap();
        let (mut buffer, mut offset) = (AlignedBuffer::default(), 0);
        Box::new(move |bodies| {
            let len = (bodies.len() * BODY_BYTES).next_multiple_of(BLOCK_BYTES);
            if buffer.len() != len {
                buffer = filled(len);
            }
            if offset + len > FILE_BYTES {
                offset = 0;
            }
            file.write_at(buffer.aligned_for(0), offset as u64).unwrap();
            file.sync().unwrap();
            offset += len;
            self.events.fetch_add(bodies.len(), Relaxed);
        })
    }

    fn take(&self, _: usize, _: &mut Checker) -> usize {
        self.events.swap(0, Relaxed)
    }
}

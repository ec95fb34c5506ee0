//! Writing to standard error, whose reader may stall.

use std::io::Write as _;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Lines past this are dropped and counted.
const QUEUE_BYTES: usize = 1 << 20;
/// How long a line is waited for. While the reader keeps up, a crash so loses none.
const WRITE_WAIT: Duration = Duration::from_millis(100);
/// How long the end of the process waits for the last lines.
const FLUSH_WAIT: Duration = Duration::from_secs(1);

struct Queue {
    has_writer: bool,
    text: Vec<u8>,
    /// Whether there is text that is not written yet, here or with the writer.
    is_busy: bool,
    dropped: u64,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    has_writer: false,
    text: Vec::new(),
    is_busy: false,
    dropped: 0,
});
static QUEUED: Condvar = Condvar::new();
static WRITTEN: Condvar = Condvar::new();

/// From now on, [`write`] does not block. `notice` gives the line that counts those dropped.
pub fn start_writer(notice: fn(u64) -> Vec<u8>) {
    let thread = std::thread::Builder::new().name("log".into());
    QUEUE.lock().has_writer = thread.spawn(move || write_queued(notice)).is_ok();
}

fn write_queued(notice: fn(u64) -> Vec<u8>) {
    loop {
        let mut queue = QUEUE.lock();
        while queue.text.is_empty() {
            queue.is_busy = false;
            WRITTEN.notify_all();
            QUEUED.wait(&mut queue);
        }
        let (text, dropped) = (
            std::mem::take(&mut queue.text),
            std::mem::take(&mut queue.dropped),
        );
        drop(queue);
        write_blocking(&text);
        if dropped > 0 {
            write_blocking(&notice(dropped));
        }
    }
}

pub fn write(text: &[u8]) {
    let mut queue = QUEUE.lock();
    if !queue.has_writer {
        drop(queue);
        return write_blocking(text);
    }
    if queue.text.len() >= QUEUE_BYTES {
        queue.dropped += 1;
        return;
    }
    queue.text.extend_from_slice(text);
    QUEUED.notify_one();
    if !std::mem::replace(&mut queue.is_busy, true) {
        WRITTEN.wait_for(&mut queue, WRITE_WAIT);
    }
}

/// Unlike `eprint!`, writes once and does not panic when the reader has gone.
pub fn write_blocking(text: &[u8]) {
    let _ = std::io::stderr().write_all(text);
}

pub fn flush() {
    let mut queue = QUEUE.lock();
    if queue.is_busy {
        WRITTEN.wait_for(&mut queue, FLUSH_WAIT);
    }
}

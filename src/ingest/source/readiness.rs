//! Waking a source when a descriptor has something to read.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::task::Waker;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;

const STOP: u64 = 1;

/// A thread that only waits. The source does the reading, so not reading pushes back.
pub(crate) struct Readiness(Arc<Descriptors>);

struct Descriptors {
    epoll: OwnedFd,
    stop: OwnedFd,
}

impl Readiness {
    pub fn new(waker: Waker) -> io::Result<Self> {
        let shared = Arc::new(Descriptors {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            stop: eventfd(0, EventfdFlags::CLOEXEC)?,
        });
        let stop = EventData::new_u64(STOP);
        epoll::add(&shared.epoll, &shared.stop, stop, EventFlags::IN)?;
        let own = shared.clone();
        let wait = move || {
            loop {
                let mut events = [MaybeUninit::uninit(); 4];
                match epoll::wait(&own.epoll, &mut events, None) {
                    Ok((events, _)) if events.iter().all(|event| event.data.u64() != STOP) => {
                        waker.wake_by_ref();
                    }
                    Err(Errno::INTR) => {}
                    _ => return,
                }
            }
        };
        std::thread::Builder::new()
            .name("readiness".into())
            .spawn(wait)?;
        Ok(Self(shared))
    }

    /// Wakes the source once, as soon as `descriptor` is readable.
    pub fn await_input(&self, descriptor: impl AsFd) -> io::Result<()> {
        let (data, flags) = (EventData::new_u64(0), EventFlags::IN | EventFlags::ONESHOT);
        match epoll::modify(&self.0.epoll, &descriptor, data, flags) {
            Err(Errno::NOENT) => Ok(epoll::add(&self.0.epoll, &descriptor, data, flags)?),
            result => Ok(result?),
        }
    }
}

impl Drop for Readiness {
    fn drop(&mut self) {
        // Adding one to a counter at zero cannot fail.
        let _ = rustix::io::write(&self.0.stop, &1u64.to_ne_bytes());
    }
}

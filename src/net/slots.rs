//! How many connections there may be, and which one is closed to admit another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Waker;
use std::time::Instant;

use parking_lot::Mutex;

use crate::component::resources::Descriptors;

/// A source may have so many connections even if others have used up the process's share.
const GUARANTEED: usize = 8;
/// How many evicted connections may still be closing while their successors are open.
const MAX_CLOSING: usize = 16;

/// The connections of all sources, by the address of their state.
static OPEN: Mutex<BTreeMap<usize, Arc<State>>> = Mutex::new(BTreeMap::new());

/// The connections of one source.
pub(super) struct Slots {
    max: usize,
    used: AtomicUsize,
}

struct State {
    source: Arc<Slots>,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// While it waits for its client: from when it may be evicted, and its task.
    evictable: Option<(Instant, Waker)>,
    is_evicted: bool,
}

/// Counts one connection, until it is dropped.
pub(super) struct Slot(Arc<State>);

impl Slots {
    pub fn new(max: usize) -> Arc<Self> {
        let used = AtomicUsize::new(0);
        Arc::new(Self { max, used })
    }

    /// Admits a connection, at a limit in place of an idle one, or names the limit.
    pub fn admit(self: &Arc<Self>) -> Result<Slot, String> {
        let (mut open, shared) = (OPEN.lock(), Descriptors::for_connections());
        let used = self.used.load(Ordering::Relaxed);
        if used >= self.max {
            let own = open.values().filter(|it| Arc::ptr_eq(&it.source, self));
            if !evict_one(own) || used >= self.max + MAX_CLOSING {
                return Err(format!("maxConnections is {}", self.max));
            }
        } else if open.len() >= shared {
            let has_room = evict_one(open.values()) && open.len() < shared + MAX_CLOSING;
            if !has_room && used >= GUARANTEED {
                return Err(format!(
                    "the limit on open files leaves room for {shared} connections"
                ));
            }
        }
        self.used.fetch_add(1, Ordering::Relaxed);
        let state = Arc::new(State {
            source: Arc::clone(self),
            idle: Mutex::default(),
        });
        open.insert(Arc::as_ptr(&state).addr(), Arc::clone(&state));
        Ok(Slot(state))
    }
}

/// Evicts the connection that has been evictable for longest, if there is any.
fn evict_one<'a>(connections: impl Iterator<Item = &'a Arc<State>>) -> bool {
    let now = Instant::now();
    let with_time = connections.filter_map(|it| Some((it.idle.lock().evictable.as_ref()?.0, it)));
    let oldest = with_time.filter(|it| it.0 <= now).min_by_key(|it| it.0);
    let evicted = oldest.and_then(|(_, state)| {
        let mut idle = state.idle.lock();
        let (_, waker) = idle.evictable.take_if(|it| it.0 <= now)?;
        idle.is_evicted = true;
        Some(waker)
    });
    evicted.map(Waker::wake).is_some()
}

impl Slot {
    /// Notes that the connection waits for its client. False if it has been evicted.
    pub fn wait(&self, evictable_from: Instant, waker: &Waker) -> bool {
        let mut idle = self.0.idle.lock();
        if !idle.is_evicted {
            idle.evictable = Some((evictable_from, waker.clone()));
        }
        !idle.is_evicted
    }

    /// Notes traffic. It cancels an eviction, since closing now could lose what the client sends.
    pub fn resume(&self) {
        *self.0.idle.lock() = Idle::default();
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        OPEN.lock().remove(&Arc::as_ptr(&self.0).addr());
        self.0.source.used.fetch_sub(1, Ordering::Relaxed);
    }
}

//! What each component may keep among the dead letters or the unrouted events.
//!
//! Nothing is stored for this. What earlier runs left counts against every component, until that
//! would refuse one. Only then is the channel read, once, to learn whose events they are.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::ORIGIN_HEADER;
use crate::channel::inspect::{Found, Inspector};
use crate::channel::queue::Capacity;
use crate::channel::quota::Quota;
use crate::channel::{Error, Result, Seq, SeqSet};

type Inspect = Box<dyn FnOnce() -> Result<Inspector> + Send>;

/// The usage of one channel by the origins of its events. Clones share it.
#[derive(Clone)]
pub(crate) struct Quotas {
    name: &'static str,
    max_bytes: u64,
    usage: Arc<Mutex<Usage>>,
}

#[derive(Default)]
struct Usage {
    by_origin: HashMap<String, Capacity>,
    /// The bytes whose origins are not known, and how to find those.
    unattributed: u64,
    inspect: Option<Inspect>,
    has_warned: Vec<String>,
}

impl Quotas {
    /// For the channel called `name`, in which an origin with `max_bytes` may put no more.
    pub fn new(name: &'static str, max_bytes: u64) -> Self {
        let usage = Arc::default();
        Self {
            name,
            max_bytes,
            usage,
        }
    }

    /// Starts anew, since the channel was opened with `bytes` in it.
    pub fn reset(&self, bytes: u64, inspect: impl FnOnce() -> Result<Inspector> + Send + 'static) {
        *self.usage.lock() = Usage {
            unattributed: bytes,
            inspect: Some(Box::new(inspect)),
            ..Usage::default()
        };
    }

    /// The quota of the component that [`ORIGIN_HEADER`] calls `origin`.
    pub fn of(&self, origin: String) -> Arc<dyn Quota> {
        let all = self.clone();
        Arc::new(OriginQuota { all, origin })
    }
}

struct OriginQuota {
    all: Quotas,
    origin: String,
}

impl Quota for OriginQuota {
    fn check(&self) -> Result<()> {
        let (
            Quotas {
                name,
                max_bytes,
                usage,
            },
            origin,
        ) = (&self.all, &self.origin);
        let mut usage = usage.lock();
        loop {
            let Capacity { events, bytes } =
                usage.by_origin.get(origin).copied().unwrap_or_default();
            let bytes = bytes + usage.unattributed;
            if bytes < *max_bytes {
                return Ok(());
            }
            match usage.inspect.take().filter(|_| usage.unattributed > 0) {
                Some(inspect) => match inspect().and_then(|it| count(&it)) {
                    Ok(counted) => (usage.by_origin, usage.unattributed) = (counted, 0),
                    Err(error) => {
                        tracing::warn!("cannot tell whose events `{name}` holds: {error}")
                    }
                },
                None => {
                    if !usage.has_warned.contains(origin) {
                        usage.has_warned.push(origin.clone());
                        tracing::warn!(
                            "{origin} has used up its {max_bytes} bytes in `{name}`; stop the \
                             agent, and empty that with `penstock replay` or `penstock take`"
                        );
                    }
                    return Err(Error::Full { events, bytes });
                }
            }
        }
    }

    fn charge(&self, room: Capacity) {
        add(&mut self.all.usage.lock().by_origin, &self.origin, room);
    }
}

fn add(by_origin: &mut HashMap<String, Capacity>, origin: &str, room: Capacity) {
    match by_origin.get_mut(origin) {
        Some(used) => *used += room,
        None => drop(by_origin.insert(origin.into(), room)),
    }
}

fn count(channel: &Inspector) -> Result<HashMap<String, Capacity>> {
    let mut by_origin = HashMap::new();
    for found in channel.events(SeqSet::from_iter([Seq(0)..Seq(u64::MAX)])) {
        let Found::Events(events) = found? else {
            continue;
        };
        for event in events.iter() {
            let origin = event.headers.get(ORIGIN_HEADER).unwrap_or_default();
            let bytes = event.size() as u64;
            add(&mut by_origin, origin, Capacity { events: 1, bytes });
        }
    }
    Ok(by_origin)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Channel, Event, FileChannel, disk};

    /// Puts letters of a little over 100 bytes until one is refused, and counts the others.
    fn fill(channel: &Channel, quotas: &Quotas, origin: &str, most: usize) -> usize {
        let channel = channel.with_quota(quotas.of(origin.into()));
        let letter = Event::new("x".repeat(80)).with_header(ORIGIN_HEADER, origin);
        let is_stored = |_: &usize| {
            let mut put = channel.put().unwrap();
            put.put(&letter).unwrap();
            put.reserve(Duration::ZERO).is_ok() && put.commit().is_ok()
        };
        (0..most).take_while(is_stored).count()
    }

    #[test]
    fn each_origin_has_its_own_limit_across_restarts() {
        let dir = tempfile::tempdir().unwrap();
        let quotas = Quotas::new("dead-letters", 500);
        let open = || {
            let channel = Channel::from(FileChannel::open(dir.path()).unwrap());
            let dirs = [dir.path().to_owned()];
            quotas.reset(channel.stats().bytes, move || {
                Inspector::open(disk::os(), &dirs)
            });
            channel
        };
        let channel = open();
        assert_eq!(fill(&channel, &quotas, "sink k1", 99), 5);
        assert_eq!(fill(&channel, &quotas, "sink k2", 2), 2);
        channel.close().unwrap();
        drop(channel);

        let channel = open();
        assert_eq!(fill(&channel, &quotas, "sink k2", 99), 3);
        assert_eq!(fill(&channel, &quotas, "sink k1", 99), 0);
        assert_eq!(fill(&channel, &quotas, "sink k3", 99), 5);
    }
}

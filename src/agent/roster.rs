//! Bringing the readers in a channel's logs in line with its sinks.
//!
//! | A reader that | Outcome |
//! |---|---|
//! | is new, and whose sinks all had other readers | needs the events that any of those does |
//! | is new otherwise | starts at the oldest event that any reader needs |
//! | has lost its last sink, and has no events or has passed them on to a new reader | is removed |
//! | has lost its last sink otherwise, or never had one | stays, with a warning |
//!
//! Each log has a cursor that says which reader each sink had. It changes last, so after a crash the
//! same steps are taken again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tracing::{info, warn};

use super::membership::Membership;
use super::open_channel::OpenChannel;
use super::open_reader::OpenReader;
use super::storage::Storage;
use crate::channel::{DEFAULT_READER, Stats, record};
use crate::ingest::cursor_names;
use crate::wording::counted;

/// Each sink's reader.
type Roster = BTreeMap<String, String>;

/// What changes in one log.
struct Change {
    storage: Storage,
    /// `None` if all its sinks had the default reader.
    old: Option<Roster>,
    new: Roster,
}

/// No source or sink may be using the channel.
pub(super) fn apply(open: &OpenChannel) -> anyhow::Result<()> {
    let (channel, membership) = (&open.wanted.name, &open.wanted.membership);
    let is_forwarded = !open.storage.is_local();
    if membership.sinks.is_empty() && !is_forwarded {
        return Ok(());
    }
    let storages = open.storages().into_iter().filter(Storage::is_local);
    let changes = storages.map(|it| Change::of(it, membership, is_forwarded));
    let changes = changes.collect::<anyhow::Result<Vec<_>>>()?;
    let (mut left, mut needed) = (BTreeSet::new(), BTreeSet::new());
    for change in &changes {
        change.add_readers()?;
        left.extend(change.old_readers());
        needed.extend(change.needed_readers());
        needed.extend(change.new.values().cloned());
    }
    let (mut kept, mut removed) = (BTreeSet::<String>::new(), BTreeSet::new());
    for change in &changes {
        // One that stays must also get the events of the later logs.
        if !change.needs_no_reader(kept.iter()) {
            for name in change.new.values().chain(&kept) {
                change.storage.reader(name)?;
            }
        }
        for name in change.storage.readers().into_keys() {
            if left.contains(&*name) && !needed.contains(&name) {
                let heirs = change.heirs(&name).chain(change.new.values());
                remove(&change.storage, &name, heirs.map(|it| &**it).next())?;
                removed.insert(name);
            } else {
                kept.insert(name);
            }
        }
    }
    changes.iter().try_for_each(Change::record)?;
    for name in removed {
        info!(
            "reader {channel}/{name} is removed: it has no sink, and no events that only it would deliver"
        );
    }
    Ok(())
}

/// Removes a reader from one log. The sinks of `heir` will finish the files that its own have left.
pub(super) fn remove(storage: &Storage, name: &str, heir: Option<&str>) -> anyhow::Result<()> {
    let Some(reader) = storage.existing_reader(name)? else {
        return Ok(());
    };
    if let Some(heir) = heir
        .map(|it| storage.existing_reader(it))
        .transpose()?
        .flatten()
    {
        reader.move_cursors(cursor_names::SINKS, &heir)?;
    }
    storage.channel().remove_reader(name)?;
    Ok(())
}

/// Says what to do about each reader that no sink takes for.
pub(super) fn warn_of_unserved(open: &OpenChannel) {
    for reader in unserved(open) {
        let events = reader.whole.stats().events;
        let events = counted(events, "undelivered event", "undelivered events");
        let problem = format!(
            "has {events} and no sink. It gets every new event, so the channel will fill up"
        );
        warn_of(open, &reader.name, &problem);
    }
}

/// The same for one that has filled the channel.
pub(super) fn warn_if_held_up(open: &OpenChannel) {
    let was_full = open.channel.was_full_within(Duration::from_secs(1));
    let has_most = |it: &&OpenReader| it.whole.stats().events >= open.whole.stats().events.max(1);
    for reader in unserved(open).filter(|_| was_full).filter(has_most) {
        warn_of(
            open,
            &reader.name,
            "has no sink, and has filled the channel",
        );
    }
}

fn unserved(open: &OpenChannel) -> impl Iterator<Item = &OpenReader> {
    let served = open.wanted.membership.readers();
    let is_unserved =
        move |it: &&OpenReader| open.has_named_readers() && !served.contains(&*it.name);
    open.readers.iter().filter(is_unserved)
}

fn warn_of(open: &OpenChannel, reader: &str, problem: &str) {
    let (title, channel) = (open.title(reader), &open.wanted.name);
    warn!(
        "{title} {problem}. Give a sink `reader = {reader}`, or give its events up with \
         `penstock remove-reader -f FILE {channel} {reader}`"
    );
}

impl Change {
    fn of(storage: Storage, membership: &Membership, is_forwarded: bool) -> anyhow::Result<Self> {
        let stored = storage.channel().cursor(cursor_names::ROSTER)?;
        // One that cannot be read names no reader, so none is removed.
        let old = stored.map(|it| record::deserialize(&it).unwrap_or_default());
        let (mut change, present) = (
            Self {
                old,
                new: Roster::new(),
                storage: storage.clone(),
            },
            storage.readers(),
        );
        let placed = membership
            .sinks
            .iter()
            .map(|(sink, it)| (sink, it.as_deref()));
        for (sink, reader) in placed.chain(membership.unplaced.iter().map(|it| (it, None))) {
            // A sink whose keys are not valid keeps what it had.
            let former = change.former(sink).filter(|it| present.contains_key(*it));
            if let Some(reader) = reader.or(former).map(String::from) {
                change.new.insert(sink.clone(), reader);
            }
        }
        if is_forwarded && change.new.is_empty() {
            change.new.insert(String::new(), DEFAULT_READER.into());
        }
        Ok(change)
    }

    fn former(&self, sink: &str) -> Option<&str> {
        match &self.old {
            Some(old) => old.get(sink).map(|it| &**it),
            None => Some(DEFAULT_READER),
        }
    }

    fn old_readers(&self) -> BTreeSet<&str> {
        match &self.old {
            Some(old) => old.values().map(|it| &**it).collect(),
            None => [DEFAULT_READER].into(),
        }
    }

    /// The readers that had no sink, and now have one that `reader` had.
    fn heirs(&self, reader: &str) -> impl Iterator<Item = &String> {
        let old = self.old_readers();
        let moves = self.new.iter().filter(move |(sink, to)| {
            self.former(sink) == Some(reader) && !old.contains(to.as_str())
        });
        moves.map(|(_, to)| to)
    }

    /// Whether its sinks' first take can add the only reader, which spares a new log a sync.
    fn needs_no_reader<'a>(&'a self, others: impl Iterator<Item = &'a String>) -> bool {
        let mut names = self.new.values().chain(others);
        names.all(|it| it == DEFAULT_READER) && self.storage.readers().is_empty()
    }

    fn add_readers(&self) -> anyhow::Result<()> {
        if self.needs_no_reader([].iter()) {
            return Ok(());
        }
        let present = self.storage.readers();
        let wanted: BTreeSet<_> = self.new.values().collect();
        for name in wanted.into_iter().filter(|it| !present.contains_key(*it)) {
            let sinks = self.new.iter().filter(|(_, reader)| *reader == name);
            let former =
                |(sink, _): (&String, _)| self.former(sink).filter(|it| present.contains_key(*it));
            // A sink that had no reader makes it start like any new one.
            let predecessors = sinks
                .map(former)
                .collect::<Option<Vec<_>>>()
                .unwrap_or_default();
            self.storage.channel().reader_after(name, &predecessors)?;
        }
        for (sink, name) in &self.new {
            let former = self.former(sink).filter(|it| it != name);
            if let Some(former) = former.filter(|it| present.contains_key(*it)) {
                let (from, to) = (self.storage.reader(former)?, self.storage.reader(name)?);
                from.move_cursors(&cursor_names::of_sink(sink, ""), &to)?;
            }
        }
        Ok(())
    }

    /// Those with events that no heir has.
    fn needed_readers(&self) -> Vec<String> {
        let present = self.storage.readers();
        let is_needed = |(name, own): &(&String, &Stats)| {
            let has_all = |heir: &Stats| {
                heir.delivered_before <= own.delivered_before && heir.events >= own.events
            };
            let mut heirs = self.heirs(name).filter_map(|it| present.get(it));
            own.events > 0 && !heirs.any(has_all)
        };
        let needed = present.iter().filter(is_needed);
        needed.map(|(name, _)| name.clone()).collect()
    }

    fn record(&self) -> crate::Result<()> {
        let new = Some(&self.new).filter(|all| all.values().any(|it| it != DEFAULT_READER));
        if new == self.old.as_ref() {
            return Ok(());
        }
        let change = (cursor_names::ROSTER.into(), new.map(record::serialize));
        self.storage.change_cursors([change].into())
    }
}

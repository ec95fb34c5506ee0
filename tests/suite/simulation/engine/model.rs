//! What a channel should hold: its events, what each reader has yet to take, and cursors.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use penstock::channel::DEFAULT_READER;
use penstock::{Event, EventRef};

/// Stands for an event, whose every byte follows from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    pub id: u32,
    pub words: usize,
}

impl Item {
    pub fn new(id: u32, words: usize) -> Self {
        Self { id, words }
    }

    /// What the body repeats. No other bytes of a segment look like it.
    fn word(self) -> [u8; 8] {
        let [a, b, c, d] = self.id.to_le_bytes();
        [b'<', b'<', a, b, c, d, b'>', b'>']
    }

    pub fn event(self) -> Event {
        let event = Event::new(self.word().repeat(self.words));
        match self.id % 3 {
            0 => event.with_header("id", &self.id.to_string()),
            _ => event,
        }
    }

    /// Panics unless `event` is exactly some item's.
    pub fn of(event: EventRef<'_>) -> Self {
        let item = Self {
            id: u32::from_le_bytes(event.body[2..6].try_into().unwrap()),
            words: event.body.len() / 8,
        };
        assert!(event.to_event() == item.event(), "{item:?} is garbled");
        item
    }
}

/// A change of the readers.
#[derive(Clone, Copy, Debug)]
pub enum Change {
    Add,
    Remove,
    Seek { to: u64, may_skip: bool },
}

/// A transaction's whole effect.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    /// Whose takes, cursors or change these are.
    pub reader: &'static str,
    pub put: Vec<Item>,
    pub taken: Vec<u64>,
    /// What the taken events were called.
    pub identities: Vec<(u64, u64)>,
    pub cursors: Vec<(String, Option<Vec<u8>>)>,
    pub change: Option<Change>,
    /// Where history began for the change. The channel decides that, and says so.
    pub history_start: u64,
    /// The change failed, so history may have begun later.
    pub is_in_doubt: bool,
}

/// What one reader has yet to take.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Backlog {
    pub queued: BTreeSet<u64>,
    /// Those of them that take up no capacity.
    pub rewound: BTreeSet<u64>,
    /// Whether the channel only estimates the size of the others.
    pub is_estimated: bool,
}

impl Backlog {
    pub fn counted(&self) -> impl Iterator<Item = &u64> {
        self.queued.difference(&self.rewound)
    }

    fn pass(&mut self, is_passed: impl Fn(&u64) -> bool) {
        self.queued.retain(|seq| !is_passed(seq));
        self.rewound.retain(|seq| !is_passed(seq));
        self.is_estimated &= self.queued.len() > self.rewound.len();
    }

    fn go_back(&mut self, seqs: impl Iterator<Item = u64>) {
        self.rewound
            .extend(seqs.filter(|seq| self.queued.insert(*seq)));
    }
}

/// By reader and name. Those of producers are the default reader's.
pub type AllCursors = BTreeMap<(String, String), Vec<u8>>;

#[derive(Clone, PartialEq, Eq)]
pub struct Contents {
    /// Every event that was ever put.
    pub log: Vec<Item>,
    pub readers: BTreeMap<&'static str, Backlog>,
    /// The default reader only stands in for the first that comes.
    pub is_unread: bool,
    pub cursors: AllCursors,
}

impl Default for Contents {
    fn default() -> Self {
        Self {
            log: Vec::new(),
            readers: [(DEFAULT_READER, Backlog::default())].into(),
            is_unread: true,
            cursors: AllCursors::new(),
        }
    }
}

impl Contents {
    pub fn next_seq(&self) -> u64 {
        self.log.len() as u64
    }

    pub fn has(&self, reader: &str) -> bool {
        !self.is_unread && self.readers.contains_key(reader)
    }

    pub fn needed(&self) -> BTreeSet<u64> {
        let backlogs = self.readers.values();
        backlogs.flat_map(|it| &it.queued).copied().collect()
    }

    pub fn apply(&mut self, commit: &Commit) {
        for item in &commit.put {
            let seq = self.next_seq();
            self.log.push(*item);
            (self.readers.values_mut()).for_each(|backlog| _ = backlog.queued.insert(seq));
        }
        if let Some(backlog) = self.readers.get_mut(commit.reader) {
            backlog.pass(|seq| commit.taken.contains(seq));
        }
        for (name, value) in commit.cursors.iter().cloned() {
            let key = (commit.reader.to_owned(), name);
            match value {
                Some(value) => self.cursors.insert(key, value),
                None => self.cursors.remove(&key),
            };
        }
        if let Some(change) = commit.change {
            self.change(commit.reader, change, commit.history_start);
        }
    }

    fn change(&mut self, reader: &'static str, change: Change, history_start: u64) {
        let (needed, end) = (self.needed(), self.next_seq());
        let readable_from =
            |start| (start..end).filter(|seq| *seq >= history_start || needed.contains(seq));
        match change {
            Change::Add if self.has(reader) => {}
            Change::Add => {
                let oldest = |it: &Backlog| it.queued.first().copied().unwrap_or(end);
                let slowest = self.readers.values().min_by_key(|it| oldest(it));
                let mut backlog = slowest.unwrap().clone();
                match std::mem::take(&mut self.is_unread) {
                    true => self.readers.clear(),
                    false => backlog.go_back(readable_from(oldest(&backlog))),
                }
                self.readers.insert(reader, backlog);
            }
            Change::Remove => {
                let backlog = self.readers.remove(reader).unwrap();
                self.is_unread = self.readers.is_empty();
                if self.is_unread {
                    self.readers.insert(DEFAULT_READER, backlog);
                }
                (self.cursors).retain(|(owner, _), _| owner != reader || owner == DEFAULT_READER);
            }
            Change::Seek { to, may_skip } => {
                let backlog = self.readers.get_mut(reader).unwrap();
                if may_skip {
                    let skips_counted = backlog.counted().any(|seq| *seq < to);
                    backlog.is_estimated |= skips_counted;
                    backlog.pass(|seq| *seq < to);
                }
                backlog.go_back(readable_from(to));
            }
        }
    }
}

impl std::fmt::Debug for Contents {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("\n  ")?;
        for (reader, it) in &self.readers {
            write!(f, "{reader}: {:?} rewound {:?} ", it.queued, it.rewound)?;
        }
        for (name, value) in &self.cursors {
            write!(f, "{name:?}={:?} ", &value[..value.len().min(4)])?;
        }
        write!(f, "next {}", self.next_seq())
    }
}

#[derive(Default)]
pub struct Model {
    pub confirmed: Contents,
    /// Submitted, in this order.
    pub unconfirmed: VecDeque<Commit>,
    /// The identities of the events whose takes are confirmed. None may come again.
    pub delivered: BTreeSet<(u64, u64)>,
}

impl Model {
    /// What a crash may leave: every confirmed commit, and any prefix of the others.
    pub fn outcomes(&self) -> Vec<Contents> {
        let mut outcomes = vec![self.confirmed.clone()];
        for commit in &self.unconfirmed {
            let (before, mut commit) = (outcomes[outcomes.len() - 1].clone(), commit.clone());
            loop {
                let mut next = before.clone();
                next.apply(&commit);
                if outcomes.last() != Some(&next) {
                    outcomes.push(next);
                }
                commit.history_start += 1;
                if !commit.is_in_doubt || commit.history_start > before.next_seq() {
                    break;
                }
            }
        }
        outcomes
    }

    /// What the channel holds once every commit is confirmed.
    pub fn latest(&self) -> Contents {
        let mut latest = self.confirmed.clone();
        (self.unconfirmed.iter()).for_each(|commit| latest.apply(commit));
        latest
    }

    pub fn confirm_oldest(&mut self) {
        let commit = self.unconfirmed.pop_front().unwrap();
        self.confirmed.apply(&commit);
        self.delivered.extend(commit.identities);
    }
}

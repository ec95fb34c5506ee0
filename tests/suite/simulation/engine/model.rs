//! What a channel should hold: a map of events and a map of cursors.

use std::collections::{BTreeMap, VecDeque};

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

/// A transaction's whole effect.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub put: Vec<Item>,
    pub taken: Vec<u64>,
    pub cursors: Vec<(String, Option<Vec<u8>>)>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Contents {
    pub events: BTreeMap<u64, Item>,
    pub cursors: BTreeMap<String, Vec<u8>>,
    pub next_seq: u64,
}

impl Contents {
    pub fn apply(&mut self, commit: &Commit) {
        for item in &commit.put {
            self.events.insert(self.next_seq, *item);
            self.next_seq += 1;
        }
        self.events.retain(|seq, _| !commit.taken.contains(seq));
        for (name, value) in commit.cursors.iter().cloned() {
            match value {
                Some(value) => self.cursors.insert(name, value),
                None => self.cursors.remove(&name),
            };
        }
    }
}

impl std::fmt::Debug for Contents {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("\n  ")?;
        for (seq, item) in &self.events {
            write!(f, "{seq}:#{} ", item.id)?;
        }
        for (name, value) in &self.cursors {
            write!(f, "{name}={:?} ", &value[..value.len().min(4)])?;
        }
        write!(f, "next {}", self.next_seq)
    }
}

#[derive(Default)]
pub struct Model {
    pub confirmed: Contents,
    /// Submitted, in this order.
    pub unconfirmed: VecDeque<Commit>,
}

impl Model {
    /// What a crash may leave: every confirmed commit, and any prefix of the others.
    pub fn outcomes(&self) -> Vec<Contents> {
        let mut outcomes = vec![self.confirmed.clone()];
        for commit in &self.unconfirmed {
            let mut next = outcomes[outcomes.len() - 1].clone();
            next.apply(commit);
            outcomes.push(next);
        }
        outcomes
    }

    pub fn confirm_oldest(&mut self) {
        self.confirmed.apply(&self.unconfirmed.pop_front().unwrap());
    }
}

//! Producers and takers with pipelined transactions, each step of which the model follows.

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use fastrand::Rng;
use penstock::channel::{Chain, Put, Take, Ticket};
use penstock::{Channel, Error, EventBatch, Result};

use super::check::cursors;
use super::model::{Commit, Item, Model};
use crate::simulation::explore::{one_in, pick};

const CLIENTS: usize = 4;

enum Transaction {
    Put(Put),
    Take(Take),
}

impl Transaction {
    fn submit(self) -> Result<Ticket> {
        match self {
            Self::Put(put) => put.submit(),
            Self::Take(take) => take.submit(),
        }
    }

    fn change_cursor(&mut self, name: &str, value: Option<Vec<u8>>) -> Result<()> {
        match (self, value) {
            (Self::Put(put), Some(value)) => put.set_cursor(name, value),
            (Self::Put(put), None) => put.remove_cursor(name),
            (Self::Take(take), Some(value)) => take.set_cursor(name, value),
            (Self::Take(take), None) => take.remove_cursor(name),
        }
    }
}

#[derive(Default)]
struct Client {
    chain: Option<Chain>,
    open: VecDeque<(Transaction, Commit)>,
}

/// The sizes that one simulation uses.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub largest_event_words: usize,
    pub largest_cursor_bytes: usize,
}

pub struct Clients {
    pub model: Model,
    sizes: Sizes,
    /// The even ones put, and the odd ones take.
    clients: [Client; CLIENTS],
    /// For the model's unconfirmed commits, until one fails.
    tickets: VecDeque<Ticket>,
    last_id: u32,
}

impl Clients {
    pub fn new(sizes: Sizes) -> Self {
        Self {
            model: Model::default(),
            sizes,
            clients: Default::default(),
            tickets: VecDeque::new(),
            last_id: 0,
        }
    }

    /// One call by one client. `may_fall_short` says whether a read has just been made to fail.
    pub fn step(
        &mut self,
        channel: &Channel,
        rng: &mut Rng,
        may_fall_short: impl Fn() -> bool,
    ) -> Result<()> {
        let client = rng.usize(..CLIENTS);
        let open = self.clients[client].open.len();
        let result = match rng.u32(..32) {
            0 => self.submit_nothing(channel),
            1 => cursors(channel).map(|found| {
                assert!(found == self.model.outcomes().pop().unwrap().cursors);
            }),
            2 | 3 if open > 0 => {
                self.roll_back(client, rng.usize(..open), rng.bool());
                Ok(())
            }
            4..24 if open > 0 => self.submit(client, one_in(rng, 3)),
            _ => self.begin(client, channel, rng, may_fall_short),
        };
        if result.is_err() {
            self.clients[client] = Client::default();
        }
        result
    }

    fn begin(
        &mut self,
        client: usize,
        channel: &Channel,
        rng: &mut Rng,
        may_fall_short: impl Fn() -> bool,
    ) -> Result<()> {
        let chain = match self.clients[client].chain.take() {
            Some(chain) => chain,
            None => channel.chain()?,
        };
        let (mut transaction, mut commit) = match client % 2 {
            0 => self.put(chain.put(), rng)?,
            _ => self.take(chain.take(), rng, may_fall_short)?,
        };
        if rng.bool() || (commit.put.is_empty() && commit.taken.is_empty()) {
            let name = format!("{client}/{}", rng.u32(..2));
            let largest = self.sizes.largest_cursor_bytes;
            let mut value = vec![0; pick(rng, [4, 600, largest, largest])];
            rng.fill(&mut value);
            let value = (!one_in(rng, 6)).then_some(value);
            transaction.change_cursor(&name, value.clone())?;
            commit.cursors.push((name, value));
        }
        tracing::info!("client {client} begins {:?} {:?}", commit.put, commit.taken);
        self.clients[client].chain = Some(chain);
        self.clients[client].open.push_back((transaction, commit));
        Ok(())
    }

    fn put(&mut self, mut put: Put, rng: &mut Rng) -> Result<(Transaction, Commit)> {
        let mut commit = Commit::default();
        // Each batch has frames of its own.
        for _ in 0..pick(rng, [0, 1, 1, 1, 2, 3]) {
            let mut batch = EventBatch::new();
            for _ in 0..rng.u32(1..4) {
                self.last_id += 1;
                let most = pick(rng, [4, 60, 200, self.sizes.largest_event_words]);
                let item = Item {
                    id: self.last_id,
                    words: rng.usize(1..=most),
                };
                batch.push(&item.event());
                commit.put.push(item);
            }
            put.put_batch(batch)?;
        }
        if one_in(rng, 4) {
            put.reserve(std::time::Duration::ZERO)?;
        }
        Ok((Transaction::Put(put), commit))
    }

    fn take(
        &mut self,
        mut take: Take,
        rng: &mut Rng,
        may_fall_short: impl Fn() -> bool,
    ) -> Result<(Transaction, Commit)> {
        let wanted = pick(rng, [1, 3, 8, 20]);
        let events = take.take(wanted)?;
        let taken: Vec<_> = events
            .numbered()
            .map(|(seq, event)| (seq.0, Item::of(event)))
            .collect();
        let open = self.clients.iter().flat_map(|client| &client.open);
        let others = open
            .map(|(_, commit)| commit)
            .chain(&self.model.unconfirmed);
        let held: Vec<_> = others.flat_map(|commit| &commit.taken).collect();
        let confirmed = self.model.confirmed.events.iter();
        let expected: Vec<_> = confirmed
            .filter(|(seq, _)| !held.contains(seq))
            .map(|(seq, item)| (*seq, *item))
            .take(if may_fall_short() {
                taken.len()
            } else {
                wanted
            })
            .collect();
        assert_eq!(taken, expected, "a take gets the oldest durable events");
        let commit = Commit {
            taken: taken.iter().map(|(seq, _)| *seq).collect(),
            ..Commit::default()
        };
        Ok((Transaction::Take(take), commit))
    }

    fn submit(&mut self, client: usize, waits: bool) -> Result<()> {
        tracing::info!("client {client} submits; waits: {waits}");
        let (transaction, commit) = self.clients[client].open.pop_front().unwrap();
        let ticket = transaction
            .submit()
            .inspect_err(|_| self.expect_broken(client, 0))?;
        self.model.unconfirmed.push_back(commit);
        self.tickets.push_back(ticket.clone());
        if waits { ticket.wait() } else { Ok(()) }
    }

    /// Even an empty commit is confirmed only after those before it.
    fn submit_nothing(&mut self, channel: &Channel) -> Result<()> {
        self.tickets.push_back(channel.put()?.submit()?);
        self.model.unconfirmed.push_back(Commit::default());
        Ok(())
    }

    fn roll_back(&mut self, client: usize, index: usize, jumps_the_queue: bool) {
        tracing::info!("client {client} rolls back its transaction {index}");
        let (transaction, _) = self.clients[client].open.remove(index).unwrap();
        if jumps_the_queue && index > 0 {
            transaction.submit().expect_err("it is out of order");
        } else {
            drop(transaction);
        }
        self.expect_broken(client, index);
        self.clients[client].open.clear();
    }

    /// The client's transactions from `index` on must refuse to commit.
    fn expect_broken(&mut self, client: usize, index: usize) {
        let client = &mut self.clients[client];
        for (transaction, _) in client.open.drain(index..) {
            let refusal = transaction.submit().expect_err("its chain is broken");
            assert!(!matches!(refusal, Error::OutOfOrder), "{refusal}");
        }
        client.chain = None;
    }

    /// Moves the commits that have been confirmed into the model.
    pub fn settle(&mut self) {
        let is_confirmed =
            |ticket: &Ticket| matches!(ticket.poll_done(Waker::noop()), Poll::Ready(Ok(())));
        while self
            .tickets
            .pop_front_if(|ticket| is_confirmed(ticket))
            .is_some()
        {
            self.model.confirm_oldest();
        }
        assert!(
            !self.tickets.iter().any(is_confirmed),
            "confirmed out of order"
        );
    }

    /// After a failure or a close, no commit is left waiting and no open transaction can commit.
    pub fn expect_all_broken(&mut self) {
        self.settle();
        for ticket in self.tickets.drain(..) {
            assert!(matches!(
                ticket.poll_done(Waker::noop()),
                Poll::Ready(Err(_))
            ));
        }
        (0..CLIENTS).for_each(|client| self.expect_broken(client, 0));
    }
}

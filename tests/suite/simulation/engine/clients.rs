//! Producers and takers with pipelined transactions, each step of which the model follows.

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use fastrand::Rng;
use penstock::channel::{Chain, DEFAULT_READER, Put, Seek, Take, Ticket};
use penstock::{Channel, Error, EventBatch, Result, Seq};

use super::check::all_cursors;
use super::model::{Change, Commit, Item, Model};
use crate::simulation::explore::{one_in, pick};

const CLIENTS: usize = 4;
const READERS: [&str; 3] = [DEFAULT_READER, "a", "z"];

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
    /// With the reader that it belongs to.
    chain: Option<(Chain, &'static str)>,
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
        let open = self.clients.iter().flat_map(|client| &client.open);
        let reserved: usize = open.map(|(_, commit)| commit.put.len()).sum();
        let client = rng.usize(..CLIENTS);
        let open = self.clients[client].open.len();
        let result = match rng.u32(..32) {
            0 => self.submit_nothing(channel),
            1 => all_cursors(channel).map(|found| {
                assert!(found == self.model.latest().cursors);
            }),
            2 | 3 if open > 0 => {
                self.roll_back(client, rng.usize(..open), rng.bool());
                Ok(())
            }
            4..24 if open > 0 => self.submit(client, one_in(rng, 3)),
            _ => self.begin(client, channel, rng, may_fall_short),
        };
        if let Err(Error::Full { events, .. }) = result {
            let latest = self.model.latest();
            let counted = latest.readers.values().map(|it| it.counted().count());
            let most = counted.max().unwrap() + reserved;
            assert!(events <= most as u64, "{events} take up room: {latest:?}");
        }
        if result.is_err() {
            self.clients[client] = Client::default();
        }
        result
    }

    /// Adds, removes or moves a reader.
    pub fn change_readers(&mut self, channel: &Channel, rng: &mut Rng) -> Result<()> {
        let (before, reader) = (self.model.latest(), pick(rng, READERS));
        let end = before.next_seq();
        let (seek, to) = match rng.u64(..=end) {
            _ if one_in(rng, 4) => pick(rng, [(Seek::Oldest, 0), (Seek::End, end)]),
            to => (Seek::Seq(Seq(to)), to),
        };
        let (change, may_skip) = match rng.bool() {
            _ if !before.has(reader) => (Change::Add, false),
            _ if one_in(rng, 4) => (Change::Remove, false),
            may_skip => (Change::Seek { to, may_skip }, may_skip),
        };
        tracing::info!("reader {reader}: {change:?}");
        let handle = match change {
            Change::Seek { .. } => Some(self.handle(channel, reader)?),
            _ => None,
        };
        let result = match (change, handle) {
            (_, Some(handle)) if may_skip => handle.seek(seek).map(Some),
            (_, Some(handle)) => handle.rewind(seek).map(Some),
            (Change::Add, _) => channel.reader(reader).map(|_| None),
            _ => channel.remove_reader(reader).map(|()| None),
        };
        let is_in_doubt = matches!(result, Err(Error::CommitUnknown(_)));
        if result.is_ok() || is_in_doubt {
            self.model.unconfirmed.push_back(Commit {
                reader,
                change: Some(change),
                history_start: channel.stats().history_start.0,
                is_in_doubt,
                ..Commit::default()
            });
        }
        let outcome = result?;
        // It is durable, and so is all before it.
        self.tickets.push_back(channel.put()?.submit()?);
        if let Some(outcome) = outcome {
            let (old, new) = (
                &before.readers[reader],
                &self.model.latest().readers[reader],
            );
            let gained = new.queued.difference(&old.queued).count() as u64;
            let skipped = old.queued.difference(&new.queued).count() as u64;
            assert_eq!(
                (
                    outcome.position.0,
                    outcome.rewound_events,
                    outcome.skipped_events
                ),
                (*new.queued.first().unwrap_or(&end), gained, skipped)
            );
        }
        if !matches!(change, Change::Add) {
            self.expect_takes_ended(reader);
        }
        Ok(())
    }

    /// No take that began before a reader moved or was removed may commit.
    fn expect_takes_ended(&mut self, reader: &str) {
        for client in self.clients.iter_mut().skip(1).step_by(2) {
            if client.chain.take_if(|(_, own)| *own == reader).is_some()
                && let mut open = std::mem::take(&mut client.open)
                && let Some((take, commit)) = open.pop_front()
                && !commit.taken.is_empty()
            {
                take.submit().expect_err("its reader has moved");
            }
        }
    }

    fn handle(&self, channel: &Channel, reader: &str) -> Result<Channel> {
        match reader {
            DEFAULT_READER => Ok(channel.clone()),
            _ => channel.reader(reader),
        }
    }

    fn begin(
        &mut self,
        client: usize,
        channel: &Channel,
        rng: &mut Rng,
        may_fall_short: impl Fn() -> bool,
    ) -> Result<()> {
        let latest = self.model.latest();
        let (chain, reader) = match self.clients[client].chain.take() {
            Some(chain) => chain,
            None if client.is_multiple_of(2) => (channel.chain()?, DEFAULT_READER),
            None => {
                let reader = *rng.choice(Vec::from_iter(latest.readers.keys())).unwrap();
                (self.handle(channel, reader)?.chain()?, reader)
            }
        };
        let (mut transaction, mut commit) = match client % 2 {
            0 => self.put(chain.put(), rng)?,
            _ => self.take(chain.take(), reader, rng, may_fall_short)?,
        };
        commit.reader = reader;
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
        self.clients[client].chain = Some((chain, reader));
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
        reader: &str,
        rng: &mut Rng,
        may_fall_short: impl Fn() -> bool,
    ) -> Result<(Transaction, Commit)> {
        let wanted = pick(rng, [1, 3, 8, 20]);
        // The first take brings the default reader into being.
        self.model.confirmed.is_unread = false;
        let events = take.take(wanted)?;
        let taken: Vec<_> = events
            .numbered()
            .map(|(seq, event)| (seq.0, Item::of(event)))
            .collect();
        let open = self.clients.iter().flat_map(|client| &client.open);
        let others = open
            .map(|(_, commit)| commit)
            .chain(&self.model.unconfirmed);
        let others = others.filter(|commit| commit.reader == reader);
        let held: Vec<_> = others.flat_map(|commit| &commit.taken).collect();
        let confirmed = &self.model.confirmed;
        let expected: Vec<_> = (confirmed.readers[reader].queued.iter())
            .filter(|seq| !held.contains(seq))
            .map(|seq| (*seq, confirmed.log[*seq as usize]))
            .take(if may_fall_short() {
                taken.len()
            } else {
                wanted
            })
            .collect();
        assert_eq!(taken, expected, "a take gets the oldest durable events");
        let identities: Vec<_> = (events.spans())
            .flat_map(|(id, seqs)| (seqs.start.0..seqs.end.0).map(move |seq| (id.unwrap().0, seq)))
            .collect();
        let is_new = |identity| !self.model.delivered.contains(identity);
        assert!(identities.iter().all(is_new), "it would pass for a retry");
        let commit = Commit {
            identities,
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

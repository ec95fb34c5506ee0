//! Named readers of a channel, and seeking.

use std::sync::Arc;
use std::time::SystemTime;

use super::store::Store;
use super::{Channel, Error, Limits, Result, Seq, Stats};

/// The reader that a plain [`Channel`] takes for.
pub const DEFAULT_READER: &str = "default";

/// Where [`Channel::seek`] moves a reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    /// The first event that was put in this second or later.
    Time(SystemTime),
    /// The event with this number, which may also be the next to be put.
    Seq(Seq),
    /// The oldest event that the channel still has.
    Oldest,
    /// The next event to be put.
    End,
}

/// What a seek did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SeekOutcome {
    /// The event that the reader gets next. It is later than was asked for if that one has gone.
    pub position: Seq,
    /// How many events it gets now that it would not have got.
    pub rewound_events: u64,
    /// How many undelivered events it has passed over.
    pub skipped_events: u64,
}

/// One of [`Channel::readers`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReaderStats {
    /// Its name.
    pub name: String,
    /// What [`Channel::stats`] says through its handle.
    pub stats: Stats,
}

/// Fails unless `name` is 1 to [`Limits::READER_NAME_BYTES`] ASCII letters, digits, `_`, `-` or `.`.
pub fn check_reader_name(name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    match (1..=Limits::READER_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) {
        true => Ok(()),
        false => Err(Error::BadReaderName(name.chars().take(100).collect())),
    }
}

/// Whom a handle of a channel speaks for.
#[derive(Clone)]
pub(crate) struct Scope {
    /// Whose takes and cursors it has.
    pub reader: Arc<str>,
    /// Its figures are those of all readers together.
    pub is_overall: bool,
}

impl Scope {
    pub fn of(reader: &str) -> Self {
        Self {
            reader: reader.into(),
            is_overall: false,
        }
    }

    /// The one reader that its figures are of. Until the default reader exists, it shows what it
    /// would start with.
    pub(super) fn shown(&self, exists: impl FnOnce(&str) -> bool) -> Option<&str> {
        let is_one = !self.is_overall && (&*self.reader != DEFAULT_READER || exists(&self.reader));
        is_one.then_some(&self.reader)
    }
}

impl Default for Scope {
    fn default() -> Self {
        Self::of(DEFAULT_READER)
    }
}

/// What a kind of channel provides if it can have several readers. Changes are durable on return.
pub(crate) trait ReaderStore {
    /// Another handle of the same open channel.
    fn with_scope(&self, scope: Scope) -> Arc<dyn Store>;

    fn names(&self) -> Vec<String>;

    /// Adds a reader, unless it exists.
    fn add(&self, name: &str, predecessors: &[&str]) -> Result<()>;

    fn remove(&self, name: &str) -> Result<()>;

    /// Moves this handle's reader.
    fn seek(&self, to: Seek, may_skip: bool) -> Result<SeekOutcome>;
}

impl Channel {
    /// A handle whose takes, cursors and figures are those of the reader `name`, which is added
    /// if it is new. Each reader gets every event, whichever handle put it.
    ///
    /// A reader lasts until it is [removed](Self::remove_reader), and events stay until every
    /// reader has taken them: one that nobody takes from fills the channel. A new one starts at the
    /// oldest event that any reader needs, so add them all before any begins to take. The default
    /// reader exists once it is named here, takes or seeks.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let channel = penstock::FileChannel::open(dir.path())?;
    /// let readers = [channel.reader("billing")?, channel.reader("audit")?];
    /// let mut put = channel.put()?;
    /// put.put("order 17")?;
    /// put.commit()?;
    /// for reader in readers {
    ///     let mut take = reader.take()?;
    ///     assert_eq!(take.take(100)?.len(), 1);
    ///     take.commit()?;
    /// }
    /// assert_eq!(channel.overall().stats().events, 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn reader(&self, name: &str) -> Result<Self> {
        self.reader_after(name, &[])
    }

    /// Like [`Channel::reader`], but a new one needs just the events that its `predecessors` do.
    pub(crate) fn reader_after(&self, name: &str, predecessors: &[&str]) -> Result<Self> {
        check_reader_name(name)?;
        if name == DEFAULT_READER && self.store.readers().is_none() {
            return Ok(self.clone());
        }
        let store = self.reader_store()?;
        store.add(name, predecessors)?;
        Ok(self.scoped(store, Scope::of(name)))
    }

    /// A handle whose [`stats`](Self::stats) and [`oldest_put_at`](Self::oldest_put_at) are of the
    /// events that any reader needs. Otherwise it is the default reader's.
    #[must_use]
    pub fn overall(&self) -> Self {
        let scope = Scope {
            is_overall: true,
            ..Scope::default()
        };
        let store = self.store.readers().map(|it| it.with_scope(scope));
        Self {
            store: store.unwrap_or_else(|| Arc::clone(&self.store)),
            ..self.clone()
        }
    }

    /// The readers, in order of name. It reads nothing from disk.
    pub fn readers(&self) -> Vec<ReaderStats> {
        let Some(store) = self.store.readers() else {
            let (name, stats) = (DEFAULT_READER.to_owned(), self.stats());
            return vec![ReaderStats { name, stats }];
        };
        let describe = |name: String| ReaderStats {
            stats: self.scoped(store, Scope::of(&name)).stats(),
            name,
        };
        store.names().into_iter().map(describe).collect()
    }

    /// Removes a reader with its cursors, and gives up the events that only it needs. Its open takes
    /// fail. The last reader leaves its events to the next that comes, and the default reader leaves
    /// its cursors, since producers share them.
    pub fn remove_reader(&self, name: &str) -> Result<()> {
        check_reader_name(name)?;
        self.reader_store()?.remove(name)
    }

    /// Moves this handle's reader, durably: it passes over the events before `to`, and gets all
    /// from there on that the channel still has. Its open takes and its chains of takes fail with
    /// [`Error::RolledBack`], and its cursors stay.
    ///
    /// Going back gives its events a new [identity](super::Events::spans), so that a destination
    /// does not take them for a retry. They stay on disk until it has taken them, but take up none
    /// of the capacity.
    ///
    /// ```
    /// use penstock::channel::Seek;
    ///
    /// # let dir = tempfile::tempdir()?;
    /// let mut config = penstock::FileChannelConfig::new(dir.path());
    /// config.retention = Some(std::time::Duration::from_secs(24 * 3600));
    /// let channel = penstock::FileChannel::open_with(config)?;
    /// let mut put = channel.put()?;
    /// put.put("order 17")?;
    /// put.commit()?;
    /// assert_eq!(channel.seek(Seek::End)?.skipped_events, 1);
    /// assert_eq!(channel.seek(Seek::Oldest)?.rewound_events, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn seek(&self, to: Seek) -> Result<SeekOutcome> {
        self.reader_store()?.seek(to, true)
    }

    /// Like [`Channel::seek`], but undelivered events before `to` are still delivered.
    pub fn rewind(&self, to: Seek) -> Result<SeekOutcome> {
        self.reader_store()?.seek(to, false)
    }

    /// Removes events from anywhere in the default reader's queue without reading them, durably, and
    /// says how many it had. Their size is `bytes`. Its open takes fail.
    #[cfg(feature = "agent")]
    pub(crate) fn discard(&self, seqs: &super::SeqSet, bytes: u64) -> Result<u64> {
        self.store.discard(seqs, bytes)
    }

    fn reader_store(&self) -> Result<&dyn ReaderStore> {
        self.store.readers().ok_or(Error::OneReaderOnly)
    }

    fn scoped(&self, store: &dyn ReaderStore, scope: Scope) -> Self {
        let without_takes = |totals: &Stats| Stats {
            taken_events: 0,
            ..*totals
        };
        Self {
            store: store.with_scope(scope),
            earlier: self.earlier.as_deref().map(without_takes).map(Arc::new),
            ..self.clone()
        }
    }
}

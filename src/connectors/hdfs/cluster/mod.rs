//! HDFS, as a store.
//!
//! The client gives a file no identity and cannot truncate one. So a file is known by its first
//! bytes, and is cut by putting a copy in its place.

mod errors;
mod messages;
mod name_node;
mod options;
mod placement;
mod writer;

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use hdfs_native::{Client, WriteOptions};

use self::errors::io_error;
pub(super) use self::options::Options;
use self::placement::{Placement, SLOW_CALL};
use self::writer::Writer;
use super::remote::{CALL_BYTES, Calls, Remote};
use crate::deliver::rolling::{FileCursor, FileState, Head, OpenFile, Store};
use crate::disk::{self, Context as _, Error};

/// A block's size is a multiple of this, and so of any size that a checksum covers.
const BLOCK_UNIT: u64 = 1 << 20;
/// How long a file's lease may take to recover, if calls have no limit.
const LEASE_TIME: Duration = Duration::from_secs(60);
/// Asking for a lease again restarts its recovery, so the DataNodes get this long to do it: more
/// than their usual heartbeat, which brings them the order.
const LEASE_PAUSE: Duration = Duration::from_secs(4);

/// A lease that is not renewed can be taken after a minute.
const LEASE_EXPIRY: Duration = Duration::from_secs(65);

pub(super) type Cluster = Remote<Options, (Arc<Client>, Arc<Placement>)>;

/// A connection, and one path on it.
struct Target {
    client: Arc<Client>,
    placement: Arc<Placement>,
    calls: Calls,
    path: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Lease {
    Held,
    Expired,
    /// Or the file is gone.
    Closed,
}

impl Cluster {
    fn at<T>(
        &self,
        action: &'static str,
        path: &Path,
        work: impl FnOnce(Target) -> io::Result<T>,
    ) -> Result<T, Error> {
        let client = self.client(|options| {
            let client = Arc::new(options.connect()?);
            let placement = Placement::new(options.clone(), Arc::clone(&client));
            Ok((client, Arc::new(placement)))
        });
        let target = client.map(|(client, placement)| Target {
            client,
            placement,
            calls: self.calls,
            path: path.to_string_lossy().into(),
        });
        let slash = if path.is_absolute() { "" } else { "/~/" };
        let url = || format!("{}{slash}{}", self.options.address, path.display());
        target
            .and_then(work)
            .or_else(|error| Err(error).doing(action, Path::new(&url())))
    }
}

impl Target {
    fn call<T>(&self, call: impl Future<Output = hdfs_native::Result<T>>) -> io::Result<T> {
        self.calls.make(async { call.await.map_err(io_error) })
    }

    fn beside(&self, name: &str) -> Self {
        let path = Path::new(&self.path).with_file_name(name);
        Self {
            client: Arc::clone(&self.client),
            placement: Arc::clone(&self.placement),
            calls: self.calls,
            path: path.to_string_lossy().into(),
        }
    }

    fn len(&self) -> io::Result<Option<u64>> {
        let status = disk::if_present(self.call(self.client.get_file_info(&self.path)))?;
        Ok(status.filter(|it| !it.isdir).map(|it| it.length as u64))
    }

    fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let reader = self.call(self.client.read(&self.path))?;
        let start = range.start as usize;
        let end = reader.file_length().min(range.end as usize);
        let mut bytes = vec![0; end.saturating_sub(start)];
        for (index, piece) in bytes.chunks_mut(CALL_BYTES).enumerate() {
            self.call(reader.read_range_buf(piece, start + index * CALL_BYTES))?;
        }
        Ok(bytes)
    }

    fn head(&self, len: usize) -> io::Result<Head> {
        Ok(Head::of(&self.read(0..len as u64)?))
    }

    /// Takes the file from whoever was writing it, and has the DataNodes agree on its length.
    fn recover_lease(&self) -> io::Result<()> {
        let (start, time) = (Instant::now(), self.calls.0.unwrap_or(LEASE_TIME));
        // A file whose blocks are all complete, or a cluster with quick heartbeats, needs less.
        let mut pause = LEASE_PAUSE / 8;
        while !self.call(self.client.recover_lease(&self.path))? {
            if start.elapsed() > time.max(2 * LEASE_PAUSE) {
                let message = "its lease is not recovered yet; its DataNodes may be down";
                return Err(io::Error::new(ErrorKind::TimedOut, message));
            }
            // With a dead DataNode it takes ten seconds for each file. It goes on without the sink,
            // which asks again later.
            if start.elapsed() > SLOW_CALL || self.placement.is_needed() {
                self.calls
                    .make(self.placement.check_last_block(&self.path))?;
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(LEASE_PAUSE);
        }
        Ok(())
    }

    /// Asks who has the file by trying to create it, which takes only a lease that has expired.
    fn lease(&self) -> io::Result<Lease> {
        if self.len()?.is_none() {
            return Ok(Lease::Closed);
        }
        match self.call(self.client.create(&self.path, WriteOptions::default())) {
            // It was renamed just now.
            Ok(_) => self.remove().map(|()| Lease::Closed),
            // The client gives both of the NameNode's refusals one kind.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let is_closed = error.to_string().ends_with("already exists");
                Ok(if is_closed {
                    Lease::Closed
                } else {
                    Lease::Held
                })
            }
            Err(error) if error.to_string().contains("recovery is in progress") => {
                Ok(Lease::Expired)
            }
            Err(error) => Err(error),
        }
    }

    fn remove(&self) -> io::Result<()> {
        self.call(self.client.delete(&self.path, false)).map(drop)
    }

    fn cut(self, id: u64, len: u64, keep: u64, trailer: &[u8]) -> io::Result<()> {
        // Hadoop's tools pass over a name with a leading dot. An earlier attempt may have left it.
        let name = format!(".penstock-{id:016x}");
        self.beside(&name).remove()?;
        if len == keep {
            let mut writer = Writer::append_to(self, len)?;
            return writer.write(trailer).and_then(|()| writer.finish());
        }
        // Only a file's first block can be kept off dead DataNodes, so the copy then has only one.
        let whole = (keep + trailer.len() as u64 + 1).next_multiple_of(BLOCK_UNIT);
        let usual = self.call(self.client.get_file_info(&self.path))?.blocksize;
        let block_bytes = Some(whole)
            .filter(|_| self.placement.is_needed())
            .max(usual);
        let mut copy = Writer::create(self.beside(&name), block_bytes)?;
        for start in (0..keep).step_by(CALL_BYTES) {
            copy.write(&self.read(start..keep.min(start + CALL_BYTES as u64))?)?;
        }
        if copy.len != keep {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        copy.write(trailer)?;
        copy.finish()?;
        self.call(self.client.rename(&copy.target.path, &self.path, true))
    }
}

impl Store for Cluster {
    fn address(&self) -> &str {
        &self.options.address
    }

    fn check(&self, dir: &Path) -> Result<(), Error> {
        self.at("examine", dir, |target| match target.len()? {
            Some(_) => Err(ErrorKind::NotADirectory.into()),
            None => Ok(()),
        })
    }

    fn create(&self, cursor: &FileCursor, _: &[u8]) -> Result<Option<Box<dyn OpenFile>>, Error> {
        self.at("create", cursor.path(), |target| {
            Ok(unless_taken(Writer::create(target, None))?.map(|writer| Box::new(writer) as _))
        })
    }

    /// A writer that died before this sink started can be told from a live one after a minute.
    fn state(&self, cursor: &FileCursor, may_wait: bool) -> Result<FileState, Error> {
        if !may_wait {
            return Ok(FileState::default());
        }
        self.at("examine", cursor.path(), |target| {
            // A writer has one lease for all its files, and recovering one of them renews it.
            let ask = || {
                let lease = target.lease()?;
                let is_dead = (self.is_predecessor_dead).fetch_or(lease == Lease::Expired, Ordering::Relaxed);
                io::Result::Ok(if is_dead && lease == Lease::Held { Lease::Expired } else { lease })
            };
            let mut lease = ask()?;
            if lease == Lease::Held && self.started.elapsed() < LEASE_EXPIRY {
                let path = cursor.path();
                tracing::info!("{path:?} may be another agent's; waiting up to a minute for its lease to expire");
            }
            while lease == Lease::Held && self.started.elapsed() < LEASE_EXPIRY {
                std::thread::sleep(LEASE_PAUSE);
                lease = ask()?;
            }
            let len = target.len()?;
            let keeps_name = len.is_some() && cursor.final_name.is_none();
            Ok(FileState {
                len,
                is_finished: keeps_name.then_some(lease == Lease::Closed),
                has_writer: Some(lease == Lease::Held),
            })
        })
    }

    fn find(&self, cursor: &FileCursor, is_own: bool) -> Result<Option<u64>, Error> {
        self.at("recover", cursor.path(), |target| {
            let Some(len) = target.len()? else {
                return Ok(None);
            };
            if is_own && cursor.len == 0 && len == 0 {
                // It has only to be removed, for which no DataNode is needed.
                return Ok(Some(0));
            }
            // Another's file is left in peace, as far as that can be told while it is open: it then
            // shows the length of its last sync, but its last block cannot be read.
            let head = cursor.head;
            let is_anothers = match target.head(head.len)? {
                found if found.len == head.len => found != head,
                _ => cursor.is_complete && len != cursor.len,
            };
            if is_anothers {
                return Ok(None);
            }
            target.recover_lease()?;
            let Some(recovered) = target.len()? else {
                return Ok(None);
            };
            let is_ours = match cursor.len {
                0 if is_own || recovered == 0 => true,
                _ => target.head(head.len)? == head,
            };
            Ok(is_ours.then_some(recovered))
        })
    }

    fn read(&self, path: &Path, range: Range<u64>) -> Result<Vec<u8>, Error> {
        self.at("read", path, |target| target.read(range))
    }

    fn cut(&self, cursor: &FileCursor, len: u64, keep: u64, trailer: &[u8]) -> Result<(), Error> {
        if len == keep && trailer.is_empty() {
            return Ok(());
        }
        self.at("cut back", cursor.path(), |target| {
            target.cut(cursor.id, len, keep, trailer)
        })
    }

    fn remove(&self, path: &Path) -> Result<(), Error> {
        self.at("remove", path, |target| target.remove())
    }

    fn rename(&self, cursor: &FileCursor, to: &Path) -> Result<bool, Error> {
        self.at("rename", cursor.path(), |from| {
            let renamed = from.call(from.client.rename(&from.path, &to.to_string_lossy(), false));
            Ok(unless_taken(renamed)?.is_some())
        })
    }
}

fn unless_taken<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
        result => result.map(Some),
    }
}

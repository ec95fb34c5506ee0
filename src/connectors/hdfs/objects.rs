//! An object store, as a store.
//!
//! An object is put whole, under its name in use, with its cursor's id among its metadata. It is
//! renamed by a copy and a deletion. Only the holder of a name in use makes the final name that
//! goes with it, so the copy needs no condition. Azure may answer before a copy is done, so the
//! original is deleted only once the copy is seen whole.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use object_store::path::Path as Key;
use object_store::{Attribute, Attributes, GetOptions, ObjectStoreExt, PutMode, PutOptions};

use super::cloud::transport::{classified, io_error};
use super::cloud::{Clients, Options};
use super::remote::Remote;
use crate::component;
use crate::deliver::rolling::{FileCursor, OpenFile, Store};
use crate::disk::{self, Context as _, Error};

pub(super) type Objects = Remote<Options, Clients>;

/// How long one attempt to rename waits for a copy.
const COPY_TIME: Duration = Duration::from_secs(5);
const COPY_PAUSE: Duration = Duration::from_millis(200);

/// What has a key.
enum Holder {
    Nothing,
    /// With its length.
    Ours(u64),
    Another(u64),
}

impl Objects {
    fn at<T>(
        &self,
        action: &'static str,
        path: &Path,
        work: impl FnOnce(&Clients, &Key) -> io::Result<T>,
    ) -> Result<T, Error> {
        let client = self.client(|options| options.connect().map_err(|it| io_error(it, None)));
        let result = client.and_then(|client| work(&client, &key(path)?));
        let url = || format!("{}{}", self.options.address, path.display());
        result.or_else(|error| Err(error).doing(action, Path::new(&url())))
    }

    fn call<T>(
        &self,
        bytes: u64,
        call: impl Future<Output = object_store::Result<T>>,
    ) -> io::Result<T> {
        self.calls.transfer(bytes as usize, classified(call))
    }

    /// Returns once `to` has all `len` bytes.
    fn copy(&self, client: &Clients, from: &Key, to: &Key, len: u64) -> io::Result<()> {
        match self.call(len, client.writes.copy(from, to)) {
            // An earlier copy is still pending.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            copied => copied?,
        }
        let (start, head) = (Instant::now(), || self.call(0, client.others.head(to)));
        while disk::if_present(head())?.is_none_or(|copy| copy.size < len) {
            if start.elapsed() > COPY_TIME {
                let kind = component::ErrorKind::Unavailable;
                return Err(io::Error::other(
                    kind.error("the store has not finished its copy"),
                ));
            }
            std::thread::sleep(COPY_PAUSE);
        }
        Ok(())
    }

    fn holder(&self, client: &Clients, key: &Key, cursor: &FileCursor) -> io::Result<Holder> {
        let options = GetOptions {
            head: true,
            ..GetOptions::default()
        };
        let (name, id) = mark(cursor);
        Ok(
            match disk::if_present(self.call(0, client.others.get_opts(key, options)))? {
                None => Holder::Nothing,
                Some(found) if found.attributes.get(&name).is_some_and(|it| **it == id) => {
                    Holder::Ours(found.meta.size)
                }
                Some(found) => Holder::Another(found.meta.size),
            },
        )
    }
}

impl Store for Objects {
    fn address(&self) -> &str {
        &self.options.address
    }

    fn takes_whole_files(&self) -> bool {
        true
    }

    /// A refusal is an answer too: the right to put objects does not bring that to look for them.
    fn check(&self, dir: &Path) -> Result<(), Error> {
        self.at(
            "examine",
            &dir.join(".penstock"),
            |client, key| match disk::if_present(self.call(0, client.others.head(key))) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
                answer => answer.map(drop),
            },
        )
    }

    fn create(
        &self,
        cursor: &FileCursor,
        content: &[u8],
    ) -> Result<Option<Box<dyn OpenFile>>, Error> {
        let options = PutOptions {
            mode: if self.options.has_conditions {
                PutMode::Create
            } else {
                PutMode::Overwrite
            },
            attributes: Attributes::from_iter([mark(cursor)]),
            ..PutOptions::default()
        };
        let is_stored = self.at("create", cursor.path(), |client, key| {
            if !self.options.has_conditions
                && matches!(self.holder(client, key, cursor)?, Holder::Another(_))
            {
                return Ok(false);
            }
            let put = client
                .writes
                .put_opts(key, content.to_vec().into(), options);
            match self.call(content.len() as u64, put) {
                // The client may have sent it again, after an answer was lost.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    Ok(matches!(self.holder(client, key, cursor)?, Holder::Ours(_)))
                }
                put => put.map(|_| true),
            }
        })?;
        Ok(is_stored.then(|| Box::new(Stored) as _))
    }

    fn find(&self, cursor: &FileCursor, _: bool) -> Result<Option<u64>, Error> {
        self.at("examine", cursor.path(), |client, key| {
            match self.holder(client, key, cursor)? {
                Holder::Ours(len) => Ok(Some(len)),
                Holder::Nothing | Holder::Another(_) => Ok(None),
            }
        })
    }

    fn read(&self, path: &Path, range: Range<u64>) -> Result<Vec<u8>, Error> {
        self.at("read", path, |client, key| {
            Ok(self
                .call(range.end - range.start, client.others.get_range(key, range))?
                .into())
        })
    }

    /// An object is never torn, and commits whole.
    fn cut(&self, _: &FileCursor, _: u64, _: u64, _: &[u8]) -> Result<(), Error> {
        Ok(())
    }

    fn remove(&self, path: &Path) -> Result<(), Error> {
        self.at("remove", path, |client, key| {
            self.call(0, client.others.delete(key))
        })
    }

    fn rename(&self, cursor: &FileCursor, to: &Path) -> Result<bool, Error> {
        self.at("rename", cursor.path(), |client, from| {
            let to = key(to)?;
            match self.holder(client, &to, cursor)? {
                Holder::Another(1..) => return Ok(false),
                Holder::Ours(len) if len >= cursor.len => {}
                // A copy that is pending or has failed shows as an empty object.
                _ => self.copy(client, from, &to, cursor.len)?,
            }
            self.call(0, client.others.delete(from)).map(|()| true)
        })
    }
}

/// An object that got all its content when it was created.
struct Stored;

impl OpenFile for Stored {
    fn append(&mut self, cursor: &FileCursor, _: &[u8]) -> Result<(), Error> {
        let is_first = (cursor.len == 0).then_some(());
        is_first
            .ok_or(ErrorKind::Unsupported.into())
            .doing("extend", cursor.path())
    }
}

fn mark(cursor: &FileCursor) -> (Attribute, String) {
    (
        Attribute::Metadata("penstock".into()),
        format!("{:016x}", cursor.id),
    )
}

fn key(path: &Path) -> io::Result<Key> {
    Key::parse(path.to_string_lossy())
        .map_err(|error| io::Error::new(ErrorKind::InvalidFilename, error))
}

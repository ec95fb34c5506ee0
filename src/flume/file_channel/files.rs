//! A channel's logs, and what the `.meta` file beside each says of it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use aws_lc_rs::cipher::{self, DecryptingKey, DecryptionContext, UnboundCipherKey};
use prost::Message;

use super::record::{FILLER, PREFIX_BYTES};
use crate::disk::{self, Context, Disk, Open, if_present};

pub(super) const VERSION: i32 = 3;
/// Flume's offsets are signed.
const MAX_LOG_BYTES: u64 = i32::MAX as u64;
/// Far above the size of any file that is read whole.
const MAX_SMALL_FILE_BYTES: usize = 256 << 20;

/// Gives the AES key of an alias.
pub type KeyLookup<'a> = dyn FnMut(&str) -> anyhow::Result<Vec<u8>> + 'a;

/// A file `log-N`.
#[derive(Clone, Debug)]
pub struct LogFile {
    /// Its `N`.
    pub id: u32,
    /// Where it is.
    pub path: PathBuf,
    /// Its length in bytes.
    pub len: u32,
}

impl LogFile {
    /// The logs in `dirs`, oldest first. A directory that does not exist has none.
    pub fn list(disk: &dyn Disk, dirs: &[PathBuf]) -> anyhow::Result<Vec<Self>> {
        let (mut logs, mut seen) = (Vec::new(), Vec::new());
        for dir in dirs {
            let names = match disk.list(dir) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                {
                    continue;
                }
                names => names.doing("list", dir)?,
            };
            let dir_id = disk.metadata(dir).doing("examine", dir)?.id;
            if seen.contains(&dir_id) {
                continue;
            }
            seen.push(dir_id);
            for name in names {
                let Some(id) = name.to_str().and_then(id_of) else {
                    continue;
                };
                let path = dir.join(name);
                let len = disk.metadata(&path).doing("examine", &path)?.len;
                let len = len.min(MAX_LOG_BYTES) as u32;
                logs.push(Self { id, path, len });
            }
        }
        logs.sort_by_key(|log| log.id);
        if let Some([one, other]) = logs.array_windows().find(|[a, b]| a.id == b.id) {
            bail!(
                "{:?} and {:?} have the same number, so they are not of one Flume channel",
                one.path,
                other.path
            );
        }
        Ok(logs)
    }

    /// Tells it from other logs with its number: a new channel counts from 1 again.
    pub fn identity(&self, disk: &dyn Disk) -> Result<u32, disk::Error> {
        Ok(crc32fast::hash(&self.peek(disk, 0)?))
    }

    /// Whether nothing has been written from `offset` on.
    pub fn ends_at(&self, disk: &dyn Disk, offset: u32) -> Result<bool, disk::Error> {
        Ok(self.peek(disk, offset)? == [FILLER; PREFIX_BYTES])
    }

    fn peek(&self, disk: &dyn Disk, offset: u32) -> Result<[u8; PREFIX_BYTES], disk::Error> {
        let mut bytes = [FILLER; PREFIX_BYTES];
        let mut file = disk
            .open(&self.path, Open::Read)
            .doing("open", &self.path)?;
        let read = disk::unless_bad(|| file.read_at(&mut bytes, offset.into()));
        read.doing_at("read", &self.path, offset.into())?;
        Ok(bytes)
    }
}

fn id_of(name: &str) -> Option<u32> {
    let digits = name.strip_prefix("log-")?;
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

#[derive(Message)]
struct Meta {
    #[prost(sfixed32, tag = "1")]
    version: i32,
    #[prost(sfixed32, tag = "2")]
    id: i32,
    #[prost(sfixed64, tag = "3")]
    position: i64,
    #[prost(sfixed64, tag = "4")]
    checkpoint: i64,
    #[prost(message, optional, tag = "5")]
    encryption: Option<Encryption>,
    #[prost(sfixed64, tag = "6")]
    earlier_position: i64,
    #[prost(sfixed64, tag = "7")]
    earlier_checkpoint: i64,
}

#[derive(Message)]
struct Encryption {
    #[prost(string, tag = "1")]
    cipher: String,
    #[prost(string, tag = "2")]
    alias: String,
    #[prost(bytes = "vec", tag = "3")]
    iv: Vec<u8>,
}

/// A log that is ready to be read.
pub(super) struct Log {
    pub file: LogFile,
    pub cipher: Option<Cipher>,
    /// For the last two checkpoints that knew it, newest first: the checkpoint's order, and an
    /// offset before which all records are older than that. Empty if its `.meta` file is unusable.
    pub checkpoints: Vec<(i64, u32)>,
}

impl Log {
    pub fn open(disk: &dyn Disk, file: LogFile, keys: &mut KeyLookup) -> anyhow::Result<Self> {
        let mut log = Self {
            file,
            cipher: None,
            checkpoints: Vec::new(),
        };
        // Flume replaces the file by way of the other two names.
        for ending in ["meta", "meta.tmp", "meta.old"] {
            let bytes = read_small(disk, &log.file.path.with_added_extension(ending))?;
            let meta = bytes.and_then(|bytes| Meta::decode_length_delimited(&*bytes).ok());
            let is_own = |meta: &Meta| meta.version == VERSION && meta.id as u32 == log.file.id;
            let Some(meta) = meta.filter(is_own) else {
                continue;
            };
            let offset = |position: i64| position.clamp(0, MAX_LOG_BYTES as i64) as u32;
            log.checkpoints = vec![
                (meta.checkpoint, offset(meta.position)),
                (meta.earlier_checkpoint, offset(meta.earlier_position)),
            ];
            let cipher = meta.encryption.map(|named| Cipher::new(named, keys));
            let context = || format!("cannot decrypt {:?}", log.file.path);
            log.cipher = cipher.transpose().with_context(context)?;
            break;
        }
        Ok(log)
    }

    /// Where to look for the records that follow the checkpoint with this order.
    pub fn start_after(&self, order: i64) -> u32 {
        let known = self.checkpoints.iter().find(|(at, _)| *at <= order);
        known.map_or(0, |(_, offset)| self.file.len.min(*offset))
    }

    /// It held at least this many bytes of records.
    pub fn written_len(&self) -> u32 {
        self.checkpoints.first().map_or(0, |(_, offset)| *offset)
    }
}

pub(super) struct Cipher {
    pub alias: String,
    key: DecryptingKey,
    iv: [u8; 16],
}

impl Cipher {
    fn new(named: Encryption, keys: &mut KeyLookup) -> anyhow::Result<Self> {
        let Encryption { cipher, alias, iv } = named;
        ensure!(
            cipher.eq_ignore_ascii_case("AESCTRNOPADDING") || cipher.contains("AESCTRNoPadding"),
            "its cipher {cipher:?} is not supported"
        );
        let iv = iv.try_into().ok().context("its .meta file has no IV")?;
        let bytes = keys(&alias)?;
        let algorithm = match bytes.len() {
            16 => &cipher::AES_128,
            24 => &cipher::AES_192,
            _ => &cipher::AES_256,
        };
        let key = UnboundCipherKey::new(algorithm, &bytes).and_then(DecryptingKey::ctr);
        let key = key.ok().context("its key is not an AES key")?;
        Ok(Self { alias, key, iv })
    }

    /// Flume restarts the counter for each record, so one stream decrypts them all.
    pub fn key_stream(&self, len: usize) -> anyhow::Result<Vec<u8>> {
        let mut stream = vec![0; len];
        let start = DecryptionContext::Iv128(self.iv.into());
        ensure!(self.key.decrypt(&mut stream, start).is_ok(), "AES failed");
        Ok(stream)
    }
}

/// A whole file, or `None` if it is missing or has bad blocks.
pub(super) fn read_small(disk: &dyn Disk, path: &Path) -> Result<Option<Vec<u8>>, disk::Error> {
    let read = if_present(disk::unless_bad(|| disk.read(path, MAX_SMALL_FILE_BYTES)));
    Ok(read.doing("read", path)?.flatten())
}

//! The bytes of a file, or of what it holds compressed.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::archive::{Archive, Codec, MAGIC_BYTES, SharedFile};
use crate::disk::{File, Metadata};

/// An open file, to be read at any offset of its content.
pub(crate) struct Content {
    file: SharedFile,
    encoding: Encoding,
}

enum Encoding {
    /// Compressed or not, as its first bytes will tell.
    Unknown,
    Plain,
    Compressed(Box<Archive>),
}

impl Content {
    pub fn new(file: Box<dyn File>, decompresses: bool) -> Self {
        Self {
            file: SharedFile(Arc::new(Mutex::new(file))),
            encoding: match decompresses {
                true => Encoding::Unknown,
                false => Encoding::Plain,
            },
        }
    }

    /// The same open file, to be read independently.
    pub fn share(&self) -> Self {
        let (file, encoding) = (self.file.clone(), Encoding::Unknown);
        Self { file, encoding }
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.file.0.lock().metadata()
    }

    /// Whether some process has the file open for writing, if that can be known.
    pub fn has_writer(&self) -> Option<bool> {
        self.file.0.lock().has_writer()
    }

    /// Whether it has turned out to be compressed.
    pub fn is_compressed(&self) -> bool {
        matches!(self.encoding, Encoding::Compressed(_))
    }

    /// Says how much it read, and whether the content ends there. The first read must be at 0.
    pub fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<(usize, bool)> {
        if let Encoding::Compressed(archive) = &mut self.encoding {
            return archive.read_at(&self.file, buffer, offset);
        }
        let count = self.file.0.lock().read_at(buffer, offset)?;
        if matches!(self.encoding, Encoding::Unknown) && offset == 0 {
            if let Some(codec) = Codec::of(&buffer[..count]) {
                self.encoding = Encoding::Compressed(Box::new(Archive::new(codec)));
                return self.read_at(buffer, offset);
            } else if count >= MAGIC_BYTES {
                self.encoding = Encoding::Plain;
            }
        }
        Ok((count, count < buffer.len()))
    }
}

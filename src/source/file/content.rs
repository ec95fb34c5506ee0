//! The bytes of a file, or of what it holds compressed.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use parking_lot::Mutex;

use crate::disk::{File, Metadata};

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b, 0x08];

type Shared = Arc<Mutex<Box<dyn File>>>;

/// An open file, to be read at any offset of its content.
pub(crate) struct Content {
    file: Shared,
    packing: Packing,
}

enum Packing {
    /// Gzip or not, as its first bytes will tell.
    Unknown,
    Plain,
    Gzip(Box<Gzip>),
}

impl Content {
    pub fn new(file: Box<dyn File>, unpacks_gzip: bool) -> Self {
        Self {
            file: Arc::new(Mutex::new(file)),
            packing: match unpacks_gzip {
                true => Packing::Unknown,
                false => Packing::Plain,
            },
        }
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.file.lock().metadata()
    }

    /// Whether some process has the file open for writing, if that can be known.
    pub fn has_writer(&self) -> Option<bool> {
        self.file.lock().has_writer()
    }

    /// Whether it has turned out to be compressed.
    pub fn is_gzip(&self) -> bool {
        matches!(self.packing, Packing::Gzip(_))
    }

    /// Says how much it read, and whether the content ends there. The first read must be at 0.
    pub fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<(usize, bool)> {
        if let Packing::Gzip(gzip) = &mut self.packing {
            if offset < gzip.offset {
                **gzip = Gzip::new(&self.file);
            }
            return gzip.read_at(buffer, offset);
        }
        let count = self.file.lock().read_at(buffer, offset)?;
        if matches!(self.packing, Packing::Unknown) && offset == 0 && count >= GZIP_MAGIC.len() {
            self.packing = Packing::Plain;
            if buffer.starts_with(GZIP_MAGIC) {
                self.packing = Packing::Gzip(Box::new(Gzip::new(&self.file)));
                return self.read_at(buffer, offset);
            }
        }
        Ok((count, count < buffer.len()))
    }
}

struct Gzip {
    decoder: MultiGzDecoder<BufReader<Sequential>>,
    offset: u64,
    /// Held back until the bytes before it have been used.
    error: Option<io::Error>,
}

impl Gzip {
    fn new(file: &Shared) -> Self {
        let input = Sequential {
            file: file.clone(),
            offset: 0,
        };
        Self {
            decoder: MultiGzDecoder::new(BufReader::with_capacity(64 << 10, input)),
            offset: 0,
            error: None,
        }
    }

    fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<(usize, bool)> {
        let explain = |error: io::Error| match error.raw_os_error() {
            Some(_) => error,
            None => io::Error::new(
                io::ErrorKind::InvalidData,
                format!("its gzip data is damaged or cut short: {error}"),
            ),
        };
        if let Some(error) = self.error.take() {
            self.offset = u64::MAX;
            return Err(explain(error));
        }
        let mut gap = (&mut self.decoder).take(offset - self.offset);
        // After an error the decoder is somewhere unknown, and the next read must start over.
        let start = std::mem::replace(&mut self.offset, u64::MAX);
        self.offset = start + io::copy(&mut gap, &mut io::sink()).map_err(explain)?;
        let mut filled = 0;
        while filled < buffer.len() && self.error.is_none() {
            match self.decoder.read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) => self.error = Some(error),
            }
        }
        self.offset += filled as u64;
        Ok((filled, filled < buffer.len() && self.error.is_none()))
    }
}

struct Sequential {
    file: Shared,
    offset: u64,
}

impl Read for Sequential {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.lock().read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

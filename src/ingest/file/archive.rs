//! Decompressing a file, whose format is known by its first bytes.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rawzip::{CompressionMethod, ZipLocator};

use crate::disk::File;

/// So many bytes tell every format from text.
pub(crate) const MAGIC_BYTES: usize = 10;

/// Four times what `xz -9` needs.
const XZ_MEMORY_BYTES: u64 = 256 << 20;
const ZIP_MEMBERS: usize = 65_535;

type Decoder = Box<dyn Read + Send>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Codec {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
    Zip,
}

impl Codec {
    pub fn of(head: &[u8]) -> Option<Self> {
        Some(match head {
            [0x1f, 0x8b, 0x08, ..] => Self::Gzip,
            // `pzstd` starts with a frame to skip.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..]
                if rest.starts_with(b"1AY&SY") || rest.starts_with(b"\x17rE8P\x90") =>
            {
                Self::Bzip2
            }
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Zip,
            _ => return None,
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Xz => "xz",
            Self::Bzip2 => "bzip2",
            Self::Zip => "zip",
        }
    }

    fn decoder(self, file: &SharedFile, range: Range<u64>) -> io::Result<Decoder> {
        let input = file.reader(range);
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
            Self::Xz => {
                use liblzma::stream::{CONCATENATED, Stream};
                let stream = Stream::new_stream_decoder(XZ_MEMORY_BYTES, CONCATENATED)?;
                Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
            }
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            Self::Zip => Box::new(Zip::open(file)?),
        })
    }
}

/// The content of a compressed file. Going back in it means decompressing from the start.
pub(super) struct Archive {
    codec: Codec,
    /// With the offset of its next byte. After an error it is somewhere unknown, and is dropped.
    decoder: Option<(Decoder, u64)>,
    /// Held back until the bytes before it have been used.
    error: Option<(io::Error, u64)>,
}

impl Archive {
    pub fn new(codec: Codec) -> Self {
        Self {
            codec,
            decoder: None,
            error: None,
        }
    }

    pub fn read_at(
        &mut self,
        file: &SharedFile,
        buffer: &mut [u8],
        offset: u64,
    ) -> io::Result<(usize, bool)> {
        let name = self.codec.name();
        let explain = |error: io::Error| match error.raw_os_error() {
            Some(_) => error,
            None => io::Error::new(
                io::ErrorKind::InvalidData,
                format!("its {name} data is damaged or cut short: {error}"),
            ),
        };
        if let Some((error, _)) = self.error.take().filter(|(_, at)| *at <= offset) {
            return Err(explain(error));
        }
        let (mut decoder, mut at) = match self.decoder.take().filter(|(_, at)| *at <= offset) {
            Some(decoder) => decoder,
            None => (self.codec.decoder(file, 0..u64::MAX).map_err(explain)?, 0),
        };
        at += io::copy(&mut (&mut decoder).take(offset - at), &mut io::sink()).map_err(explain)?;
        let mut filled = 0;
        while filled < buffer.len() {
            match decoder.read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) => {
                    self.error = Some((error, at + filled as u64));
                    return Ok((filled, false));
                }
            }
        }
        self.decoder = Some((decoder, at + filled as u64));
        Ok((filled, filled < buffer.len()))
    }
}

/// The members of a zip file, one after another. Each starts on a new line.
struct Zip {
    file: SharedFile,
    members: VecDeque<Member>,
    current: Option<(flate2::CrcReader<Decoder>, u32)>,
    last_bytes: [u8; 2],
}

struct Member {
    method: CompressionMethod,
    data: Range<u64>,
    checksum: u32,
}

impl Zip {
    fn open(file: &SharedFile) -> io::Result<Self> {
        let failure = |error: rawzip::Error| io::Error::other(error.to_string());
        let len = file.0.lock().metadata()?.len;
        let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
        let located = ZipLocator::new().locate_in_reader(file.clone(), &mut buffer, len);
        let archive = located.map_err(|(_, error)| failure(error))?;
        let (mut entries, mut members) = (archive.entries(&mut buffer), VecDeque::new());
        while let Some(entry) = entries.next_entry().map_err(failure)? {
            // macOS keeps each file's attributes in a member of their own.
            if entry.is_dir() || entry.file_path().as_ref().starts_with(b"__MACOSX/") {
                continue;
            } else if entry.flags().is_encrypted() {
                return Err(io::Error::other("a member is encrypted"));
            } else if members.len() == ZIP_MEMBERS {
                return Err(io::Error::other(format!("over {ZIP_MEMBERS} members")));
            }
            let found = archive.get_entry(entry.wayfinder()).map_err(failure)?;
            let (start, end) = found.compressed_data_range();
            members.push_back(Member {
                method: entry.compression_method(),
                data: start..end,
                checksum: entry.crc32(),
            });
        }
        Ok(Self {
            file: file.clone(),
            members,
            current: None,
            last_bytes: *b"\n\n",
        })
    }

    fn decoder(&self, member: &Member) -> io::Result<Decoder> {
        let (file, data) = (&self.file, member.data.clone());
        Ok(match member.method {
            CompressionMethod::STORE => Box::new(file.reader(data)),
            CompressionMethod::DEFLATE => {
                Box::new(flate2::bufread::DeflateDecoder::new(file.reader(data)))
            }
            CompressionMethod::BZIP2 => Codec::Bzip2.decoder(file, data)?,
            CompressionMethod::ZSTD => Codec::Zstd.decoder(file, data)?,
            CompressionMethod::XZ => Codec::Xz.decoder(file, data)?,
            other => return Err(io::Error::other(format!("{other} is not supported"))),
        })
    }
}

impl Read for Zip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some((decoder, checksum)) = &mut self.current {
                let count = decoder.read(buffer)?;
                for byte in &buffer[count.saturating_sub(2)..count] {
                    self.last_bytes = [self.last_bytes[1], *byte];
                }
                if count > 0 || buffer.is_empty() {
                    return Ok(count);
                } else if decoder.crc().sum() != *checksum {
                    return Err(io::Error::other("a member's checksum is wrong"));
                }
            }
            let Some(member) = self.members.pop_front() else {
                return Ok(0);
            };
            let decoder = flate2::CrcReader::new(self.decoder(&member)?);
            self.current = Some((decoder, member.checksum));
            // In UTF-16LE a zero belongs to the line end.
            if !matches!(self.last_bytes, [_, b'\n'] | [b'\n', 0]) {
                self.last_bytes = *b"\n\n";
                return b"\n".as_slice().read(buffer);
            }
        }
    }
}

/// A file that its decoder reads too.
#[derive(Clone)]
pub(super) struct SharedFile(pub Arc<Mutex<Box<dyn File>>>);

impl SharedFile {
    fn reader(&self, range: Range<u64>) -> BufReader<rawzip::RangeReader<Self>> {
        BufReader::with_capacity(64 << 10, rawzip::RangeReader::new(self.clone(), range))
    }
}

impl rawzip::ReaderAt for SharedFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.lock().read_at(buffer, offset)
    }
}

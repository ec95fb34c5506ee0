//! Charsets by their Java names: where their characters end, and converting them.

use encoding_rs::{DecoderResult, EncoderResult, Encoding};

use crate::config::{Declaration, Value, choices};

choices! {
    /// What becomes of bytes that are not valid in the charset.
    pub(crate) enum DecodePolicy { Fail = "FAIL", Replace = "REPLACE", Ignore = "IGNORE" }
}

/// The most that one event may hold of a line.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    Units(usize),
    Bytes(usize),
}

/// A character encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Charset {
    Utf8,
    Utf16Le,
    Utf16Be,
    /// The web reads this and the next as windows-1252; Java does not.
    Latin1,
    Ascii,
    Other(&'static Encoding),
}

impl Value for Charset {
    const TYPE_NAME: &'static str = "charset";

    fn parse(text: &str, _: &Declaration) -> Result<Self, String> {
        Self::named(text).ok_or_else(|| {
            "a charset such as UTF-8, UTF-16LE, ISO-8859-1, windows-1252, GBK, Big5 or Shift_JIS \
             (UTF-32, ISO-2022 and EBCDIC are not supported)"
                .into()
        })
    }

    fn placeholder() -> Self {
        Self::Utf8
    }
}

impl Charset {
    pub fn named(name: &str) -> Option<Self> {
        let plain = name.to_ascii_lowercase().replace(['-', '_'], "");
        let label = match plain.as_str() {
            "utf8" => return Some(Self::Utf8),
            "utf16le" | "unicodelittle" | "unicodelittleunmarked" => return Some(Self::Utf16Le),
            "utf16" | "utf16be" | "unicode" | "unicodebig" => return Some(Self::Utf16Be),
            "iso88591" | "88591" | "latin1" | "l1" => return Some(Self::Latin1),
            "usascii" | "ascii" => return Some(Self::Ascii),
            "cp936" | "ms936" | "windows936" | "euccn" => "gbk",
            "cp932" => "shift_jis",
            "cp949" | "ms949" | "euckr" => "euc-kr",
            "cp950" | "ms950" => "big5",
            "eucjp" => "euc-jp",
            _ => name,
        };
        // ISO-2022 has shift states, so it cannot be read from the middle of a file.
        Encoding::for_label_no_replacement(label.as_bytes())
            .filter(|&encoding| encoding != encoding_rs::ISO_2022_JP)
            .map(Self::of)
    }

    /// The charset that a byte order mark at the start of `head` declares, and the mark's length.
    pub fn from_mark(head: &[u8]) -> Option<(Self, usize)> {
        Encoding::for_bom(head).map(|(encoding, len)| (Self::of(encoding), len))
    }

    fn of(encoding: &'static Encoding) -> Self {
        match encoding.name() {
            "UTF-8" => Self::Utf8,
            "UTF-16LE" => Self::Utf16Le,
            "UTF-16BE" => Self::Utf16Be,
            _ => Self::Other(encoding),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Utf8 => "UTF-8",
            Self::Utf16Le => "UTF-16LE",
            Self::Utf16Be => "UTF-16BE",
            Self::Latin1 => "ISO-8859-1",
            Self::Ascii => "US-ASCII",
            Self::Other(encoding) => encoding.name(),
        }
    }

    /// Its CR and its LF.
    #[inline]
    pub fn line_ends(self) -> (&'static [u8], &'static [u8]) {
        match self {
            Self::Utf16Le => (b"\r\0", b"\n\0"),
            Self::Utf16Be => (b"\0\r", b"\0\n"),
            _ => (b"\r", b"\n"),
        }
    }

    /// The size of the character that starts `bytes`: in bytes, and in UTF-16 units.
    /// A byte that starts no character counts as one.
    fn char_size(self, bytes: &[u8]) -> (usize, usize) {
        let byte = |index: usize| bytes.get(index).copied().unwrap_or(0);
        let utf16 = |high: u8, next_high: u8| match (high, next_high) {
            (0xd8..=0xdb, 0xdc..=0xdf) => (4, 2),
            _ => (2, 1),
        };
        let continues = |len| (1..len).all(|index| byte(index) & 0xc0 == 0x80);
        let (len, units) = match (self, byte(0)) {
            (Self::Utf16Le, _) => utf16(byte(1), byte(3)),
            (Self::Utf16Be, _) => utf16(byte(0), byte(2)),
            (Self::Utf8, 0xc2..=0xdf) if continues(2) => (2, 1),
            (Self::Utf8, 0xe0..=0xef) if continues(3) => (3, 1),
            (Self::Utf8, 0xf0..=0xf4) if continues(4) => (4, 2),
            (Self::Other(encoding), lead @ 0x81..=0xfe) if !encoding.is_single_byte() => {
                match (encoding.name(), lead) {
                    ("GBK" | "gb18030", _) if byte(1).is_ascii_digit() => {
                        (4, 1 + usize::from(lead >= 0x90))
                    }
                    ("Shift_JIS", 0xa0..=0xdf) => (1, 1),
                    ("EUC-JP", 0x8f) => (3, 1),
                    _ => (2, 1),
                }
            }
            _ => (1, 1),
        };
        (len.min(bytes.len()), units)
    }

    /// How many bytes of `line` fit, in whole characters: at least one character.
    #[inline]
    pub fn fitting(self, line: &[u8], limit: Limit) -> usize {
        let (Limit::Units(max) | Limit::Bytes(max)) = limit;
        // No character has fewer bytes than units, so a short line needs no closer look.
        if line.len() <= max {
            return line.len();
        }
        let mut len = match self {
            Self::Utf16Le | Self::Utf16Be => 0,
            _ => Encoding::ascii_valid_up_to(&line[..max]),
        };
        let mut used = len;
        while len < line.len() {
            let (bytes, units) = self.char_size(&line[len..]);
            used += match limit {
                Limit::Units(_) => units,
                Limit::Bytes(_) => bytes,
            };
            if used > max && len > 0 {
                break;
            }
            len += bytes;
        }
        len
    }

    /// Appends `bytes` as UTF-8, and counts the sequences that `policy` had to deal with.
    /// Under [`DecodePolicy::Fail`] the error is the index of the first.
    pub fn decode(
        self,
        bytes: &[u8],
        policy: DecodePolicy,
        out: &mut Vec<u8>,
    ) -> Result<u64, usize> {
        let (mut index, mut repairs) = (0, 0);
        while let Some(bad) = self.decode_valid(&bytes[index..], out) {
            match policy {
                DecodePolicy::Fail => return Err(index + bad.start),
                DecodePolicy::Replace => out.extend_from_slice("\u{fffd}".as_bytes()),
                DecodePolicy::Ignore => {}
            }
            index += bad.end;
            repairs += 1;
        }
        Ok(repairs)
    }

    /// Decodes up to the first bad sequence, and says where that is.
    fn decode_valid(self, bytes: &[u8], out: &mut Vec<u8>) -> Option<std::ops::Range<usize>> {
        let encoding = match self {
            Self::Latin1 => {
                out.extend_from_slice(encoding_rs::mem::decode_latin1(bytes).as_bytes());
                return None;
            }
            Self::Ascii => {
                let valid = Encoding::ascii_valid_up_to(bytes);
                out.extend_from_slice(&bytes[..valid]);
                return (valid < bytes.len()).then_some(valid..valid + 1);
            }
            Self::Utf8 => {
                let (valid, rest) = bytes.split_at(Encoding::utf8_valid_up_to(bytes));
                out.extend_from_slice(valid);
                let bad = match rest {
                    // Java takes an encoded surrogate as one fault.
                    [0xed, 0xa0..=0xbf, 0x80..=0xbf, ..] => 3,
                    _ => rest.utf8_chunks().next()?.invalid().len(),
                };
                return Some(valid.len()..valid.len() + bad);
            }
            Self::Utf16Le => encoding_rs::UTF_16LE,
            Self::Utf16Be => encoding_rs::UTF_16BE,
            Self::Other(encoding) => encoding,
        };
        let mut decoder = encoding.new_decoder_without_bom_handling();
        let (mut buffer, mut index) = ([0; 1024], 0);
        loop {
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(&bytes[index..], &mut buffer, true);
            out.extend_from_slice(&buffer[..written]);
            index += read;
            match result {
                DecoderResult::InputEmpty => return None,
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(len, after) => {
                    let end = index - usize::from(after);
                    return Some(end - usize::from(len)..end);
                }
            }
        }
    }

    /// Appends `text` in this charset. As in Java, a character that it lacks becomes `?`.
    pub fn encode(self, mut text: &str, out: &mut Vec<u8>) {
        let narrow = |last: char| move |c: char| if c <= last { c as u8 } else { b'?' };
        match self {
            Self::Utf8 => out.extend_from_slice(text.as_bytes()),
            Self::Utf16Le => out.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            Self::Utf16Be => out.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
            Self::Latin1 => out.extend(text.chars().map(narrow('\u{ff}'))),
            Self::Ascii => out.extend(text.chars().map(narrow('\u{7f}'))),
            Self::Other(encoding) => {
                let (mut encoder, mut buffer) = (encoding.new_encoder(), [0; 1024]);
                while !text.is_empty() {
                    let (result, read, written) =
                        encoder.encode_from_utf8_without_replacement(text, &mut buffer, true);
                    out.extend_from_slice(&buffer[..written]);
                    if let EncoderResult::Unmappable(_) = result {
                        out.push(b'?');
                    }
                    text = &text[read..];
                }
            }
        }
    }
}

//! Reading a key from a file, as raw bytes, hexadecimal or base64.

use std::io::{self, Read};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};

use super::Key;

const MAX_FILE_BYTES: usize = 1024;

/// Why a key cannot be used. No message shows any part of it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BadKey {
    /// Its file could not be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It has this many bytes.
    #[error("it holds {0} bytes, and a key has 16, 24 or 32")]
    Length(usize),
    /// It has this many hexadecimal digits.
    #[error("it holds {0} hexadecimal digits, and a key has 32, 48 or 64")]
    Digits(usize),
    /// It is text of some other kind.
    #[error("it holds text that is neither hexadecimal nor base64, and a password is not a key")]
    Text,
    /// It is far too long.
    #[error("it is over {MAX_FILE_BYTES} bytes long, so it is not a key file")]
    TooLong,
}

impl Key {
    /// Reads a file, or a pipe, that holds 16, 24 or 32 random bytes: raw, in hexadecimal or in
    /// base64. The same bytes give the same key in any of these forms.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, BadKey> {
        let (path, mut content) = (path.as_ref(), Vec::new());
        let file = std::fs::File::open(path)?;
        (file.take(MAX_FILE_BYTES as u64 + 1)).read_to_end(&mut content)?;
        Self::from_file_content(&path.to_string_lossy(), &content)
    }

    /// Whether `path`, which names no file, may be a key that was given in place of its file. It
    /// must then not be shown.
    pub fn is_given_as(path: &Path) -> bool {
        let is_key = match decode(path.as_os_str().as_encoded_bytes()) {
            Ok(bytes) => is_key_length(bytes.len()),
            // Most of a key is as secret.
            Err(BadKey::Digits(digits)) => digits >= 24,
            Err(_) => false,
        };
        is_key && !path.exists()
    }

    /// Like [`Key::from_file`], for what such a file holds.
    pub fn from_file_content(name: &str, content: &[u8]) -> Result<Self, BadKey> {
        Self::new(name, &decode(content)?)
    }
}

pub(super) fn is_key_length(bytes: usize) -> bool {
    matches!(bytes, 16 | 24 | 32)
}

fn decode(content: &[u8]) -> Result<Vec<u8>, BadKey> {
    if content.len() > MAX_FILE_BYTES {
        return Err(BadKey::TooLong);
    }
    let Some(text) = visible_text(content) else {
        // A raw key may itself end in a line break, so its length decides.
        let endings: [&[u8]; 3] = [b"", b"\n", b"\r\n"];
        let mut keys = endings.iter().filter_map(|end| content.strip_suffix(*end));
        let key = keys.find(|key| is_key_length(key.len()));
        return Ok(key.unwrap_or(content).to_vec());
    };
    let digits = text.strip_prefix("0x").unwrap_or(&text).replace(':', "");
    let digits: Option<Vec<_>> = digits.chars().map(|digit| digit.to_digit(16)).collect();
    match digits {
        Some(digits) if digits.len() % 2 == 0 && is_key_length(digits.len() / 2) => {
            let byte = |pair: &[u32]| (pair[0] << 4 | pair[1]) as u8;
            Ok(digits.chunks(2).map(byte).collect())
        }
        Some(digits) if !digits.is_empty() => Err(BadKey::Digits(digits.len())),
        _ => (STANDARD_PAD_INDIFFERENT.decode(&text))
            .or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(&text))
            .map_err(|_| BadKey::Text),
    }
}

/// The content without its byte order mark and white space, if it is ASCII text in UTF-8 or UTF-16.
fn visible_text(content: &[u8]) -> Option<String> {
    let (bytes, is_wide) = match content {
        [0xff, 0xfe, rest @ ..] | [0xfe, 0xff, rest @ ..] => (rest, true),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => (rest, false),
    };
    let is_blank = |byte: &u8| byte.is_ascii_whitespace() || (is_wide && *byte == 0);
    let visible = bytes.iter().filter(|byte| !is_blank(byte));
    visible
        .map(|byte| byte.is_ascii_graphic().then_some(char::from(*byte)))
        .collect()
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

    use super::*;

    #[test]
    fn a_key_is_the_same_however_its_file_was_saved() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (round, len) in [16, 24, 32].repeat(100).into_iter().enumerate() {
            let mut key: Vec<u8> = (0..len).map(|_| rng.u8(..)).collect();
            key[len - 1] = [b'\n', b'\r', b' ', 0, key[0]][round % 5];
            let pairs: Vec<_> = key.iter().map(|byte| format!("{byte:02x}")).collect();
            let (hex, base64) = (pairs.concat(), STANDARD.encode(&key));
            let texts = [
                hex.to_uppercase(),
                format!("0x{hex}"),
                pairs.join(":"),
                pairs.join(" "),
                format!("{}\n{}", &hex[..30], &hex[30..]),
                format!("\u{feff}{base64}"),
                URL_SAFE_NO_PAD.encode(&key),
            ];
            for ending in ["", "\n", "\r\n"] {
                let wide = format!("\u{feff}{hex}{ending}");
                let mut files: Vec<Vec<u8>> = vec![
                    [&key, ending.as_bytes()].concat(),
                    wide.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                    wide.encode_utf16().flat_map(u16::to_be_bytes).collect(),
                ];
                files.extend(texts.iter().map(|text| format!("{text}{ending}").into()));
                for file in files {
                    assert_eq!(decode(&file).unwrap(), key, "{file:?}");
                }
            }
        }
    }

    #[test]
    fn what_is_not_a_key_is_refused_with_the_reason() {
        let hex = "0123456789abcdef".repeat(4);
        for (content, reason) in [
            (Vec::new(), "holds 0 bytes"),
            (b"\n".into(), "holds 0 bytes"),
            (hex[1..].into(), "63 hexadecimal digits"),
            (format!("{hex}\n{hex}\n").into(), "128 hexadecimal digits"),
            (
                format!("KEY={hex}").into(),
                "neither hexadecimal nor base64",
            ),
            (b"correct horse, battery & staple!".into(), "a password"),
            (STANDARD.encode([0xf0; 20]).into(), "holds 20 bytes"),
            (vec![0x80; 31], "holds 31 bytes"),
            (vec![b'a'; 2000], "not a key file"),
        ] {
            let error = Key::from_file_content("test", &content).unwrap_err();
            assert!(error.to_string().contains(reason), "{error}");
        }
    }
}

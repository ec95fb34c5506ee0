//! The fields at the start of a message.

use super::time::Clock;
use super::{Keep, vendor};

pub(super) const MAX_PRIORITY: u8 = 191;
const MAX_HOST_BYTES: usize = 255;

/// A message with a valid priority.
#[derive(Default)]
pub(super) struct Message<'a> {
    pub priority: u8,
    pub version: Option<&'a str>,
    /// As it was written.
    pub time: Option<&'a [u8]>,
    pub millis: Option<i64>,
    pub host: Option<&'a str>,
    /// What follows the host. `None` unless the layout is a standard one.
    pub rest: Option<&'a [u8]>,
}

impl<'a> Message<'a> {
    /// `None` if the priority is missing or bad.
    pub fn read(text: &'a [u8], clock: &mut Clock) -> Option<Self> {
        let (priority, text) = priority(text)?;
        let (version, text) = match text {
            [b'1'..=b'9', b' ', rest @ ..] => (str::from_utf8(&text[..1]).ok(), rest),
            [b' ', rest @ ..] | rest => (None, rest),
        };
        let message = Self::standard(version, text, clock).or_else(|| vendor::read(text, clock));
        Some(Self {
            priority,
            ..message.unwrap_or_default()
        })
    }

    fn standard(version: Option<&'a str>, text: &'a [u8], clock: &mut Clock) -> Option<Self> {
        let (millis, after_time) = match text {
            [b'-', rest @ ..] => (None, rest),
            _ => clock
                .read(text)
                .map(|(millis, rest)| (Some(millis), rest))?,
        };
        let time = &text[..text.len() - after_time.len()];
        let text = after_time.strip_prefix(b" ")?;
        if version.is_none() && millis.is_some() && vendor::continues_time(text) {
            return None;
        }
        // Junos puts two blanks before the host.
        let text = text.strip_prefix(b" ").unwrap_or(text);
        let end = memchr::memchr(b' ', text).unwrap_or(text.len());
        let host = str::from_utf8(&text[..end])
            .ok()
            .filter(|word| is_host(word));
        Some(Self {
            priority: 0,
            version,
            time: Some(time),
            millis,
            host,
            rest: Some(match host {
                Some(_) => text.get(end + 1..).unwrap_or_default(),
                None => text,
            }),
        })
    }

    /// The rest, after those of [`Keep::FIELDS`] that are `kept`. `None` if there is no rest.
    pub fn body<'b>(&self, kept: [bool; 4], scratch: &'b mut Vec<u8>) -> Option<&'b [u8]>
    where
        'a: 'b,
    {
        let rest = self.rest.filter(|rest| !rest.is_empty())?;
        if Keep::Only(kept) == Keep::NONE {
            return Some(rest);
        }
        scratch.clear();
        if kept[0] {
            scratch.push(b'<');
            scratch.extend(itoa::Buffer::new().format(self.priority).bytes());
            scratch.push(b'>');
        }
        let words = [
            self.version.map(str::as_bytes),
            self.time,
            self.host.map(str::as_bytes),
        ];
        for (word, &is_kept) in words.into_iter().zip(&kept[1..]) {
            if let Some(word) = word.filter(|_| is_kept) {
                scratch.extend_from_slice(word);
                scratch.push(b' ');
            }
        }
        scratch.extend_from_slice(rest);
        Some(scratch)
    }
}

/// The priority that starts `text`, and what follows it.
#[inline]
pub(super) fn priority(text: &[u8]) -> Option<(u8, &[u8])> {
    let text = text.strip_prefix(b"<")?;
    let digits = text.iter().take(4).position(|&byte| byte == b'>')?;
    let priority = super::time::number(&text[..digits])?.try_into().ok();
    let priority = priority.filter(|&priority| priority <= MAX_PRIORITY)?;
    Some((priority, &text[digits + 1..]))
}

/// Many senders leave the host out, so that a tag such as `sshd[12]:` stands in its place, or the
/// start of JSON, CEF or `name=value` pairs.
pub(super) fn is_host(word: &str) -> bool {
    const IS_FOREIGN: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0);
        while byte < 128 {
            table[byte as usize] = matches!(
                byte,
                0..=b' ' | b'"' | b',' | b'<' | b'=' | b'[' | b'{' | b'|' | 0x7f_u8
            );
            byte += 1;
        }
        table
    };
    (1..=MAX_HOST_BYTES).contains(&word.len())
        && !word.bytes().any(|byte| IS_FOREIGN[usize::from(byte)])
        && !word.starts_with(['%', '*'])
        && (!word.ends_with(':') || word.ends_with("::"))
}

//! Flume's escapes, which put an event's headers and time into a path or a topic.
//!
//! ```
//! use penstock::Event;
//! use penstock::internal::codec::escapes::{Clock, Template};
//!
//! let clock = Clock::new(jiff::tz::TimeZone::UTC);
//! let mut expander = Template::parse("%{app}/%Y-%m-%d")?.expander(clock);
//! let event = Event::new("")
//!     .with_header("app", "shop")
//!     .with_header("timestamp", "86400000");
//! assert_eq!(expander.expand(event.headers.view())?, b"shop/1970-01-02");
//! # Ok::<(), String>(())
//! ```

#[cfg(test)]
mod tests;
mod time;

use jiff::Timestamp;

pub use self::time::{Clock, Rounding, Unit, parse_timestamp};
use super::host;
use crate::event::Headers;

/// The header that holds an event's time, in milliseconds since 1970.
pub const TIMESTAMP: &str = "timestamp";

/// Text with escapes in it.
#[derive(Clone, Debug)]
pub struct Template {
    pieces: Vec<Piece>,
    unknown: Option<char>,
}

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(String),
    Host(Host),
    /// An escape that stays the same for a second.
    Time(char),
    Varying(Varying),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Host {
    Name,
    Address,
    FullName,
}

/// An escape that may differ for each event.
#[derive(Clone, Debug, PartialEq)]
enum Varying {
    Header(String),
    Millis,
}

impl Template {
    /// Finds the escapes. It looks nothing up.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut template = Self {
            pieces: Vec::new(),
            unknown: None,
        };
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('%') {
            template.push_text(before);
            rest = template.push_escape(after)?;
        }
        template.push_text(rest);
        Ok(template)
    }

    /// Reads what follows a `%`, and returns the rest.
    fn push_escape<'a>(&mut self, text: &'a str) -> Result<&'a str, String> {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let enclosed = |open: char, close: char, others: &str| {
            let (name, rest) = text.strip_prefix(open)?.split_once(close)?;
            let is_name = name.chars().all(|c| is_word(c) || others.contains(c));
            (is_name && !name.is_empty()).then_some((name, rest))
        };
        if let Some((name, rest)) = enclosed('{', '}', ".-") {
            let header = Varying::Header(name.into());
            self.pieces.push(Piece::Varying(header));
            return Ok(rest);
        }
        if let Some((name, rest)) = enclosed('[', ']', "") {
            let host = match name.to_ascii_lowercase().as_str() {
                "localhost" => Host::Name,
                "ip" => Host::Address,
                "fqdn" => Host::FullName,
                _ => return Err(format!("`%[{name}]` is not %[localhost], %[IP] or %[FQDN]")),
            };
            self.pieces.push(Piece::Host(host));
            return Ok(rest);
        }
        match text.chars().next() {
            Some('%') => self.push_text("%"),
            Some('t') => self.pieces.push(Piece::Varying(Varying::Millis)),
            Some(letter) if time::LETTERS.contains(letter) => self.pieces.push(Piece::Time(letter)),
            Some(letter) if is_word(letter) => self.unknown = self.unknown.or(Some(letter)),
            _ => {
                self.push_text("%");
                return Ok(text);
            }
        }
        Ok(&text[1..])
    }

    fn push_text(&mut self, text: &str) {
        match self.pieces.last_mut() {
            Some(Piece::Text(last)) => last.push_str(text),
            _ if text.is_empty() => {}
            _ => self.pieces.push(Piece::Text(text.into())),
        }
    }

    /// The text before the first escape, which every expansion starts with.
    pub fn fixed_prefix(&self) -> &str {
        match self.pieces.first() {
            Some(Piece::Text(text)) => text,
            _ => "",
        }
    }

    /// The only expansion, if there are no escapes.
    pub fn as_fixed(&self) -> Option<&str> {
        matches!(self.pieces[..], [] | [Piece::Text(_)]).then(|| self.fixed_prefix())
    }

    /// Whether expanding needs a time.
    pub fn uses_time(&self) -> bool {
        let is_time =
            |piece: &Piece| matches!(piece, Piece::Time(_) | Piece::Varying(Varying::Millis));
        self.pieces.iter().any(is_time)
    }

    /// Whether it has a `%{header}`.
    pub fn uses_headers(&self) -> bool {
        let is_header = |piece: &Piece| matches!(piece, Piece::Varying(Varying::Header(_)));
        self.pieces.iter().any(is_header)
    }

    /// The first character after a `%` that is no escape, and so expands to nothing.
    pub fn unknown_escape(&self) -> Option<char> {
        self.unknown
    }

    /// An expansion for some event, with no host looked up.
    pub fn example(&self, clock: &Clock) -> String {
        let mut text = String::new();
        for piece in &self.pieces {
            match (piece, clock.moment(0)) {
                (Piece::Text(fixed), _) => text.push_str(fixed),
                (Piece::Time(letter), Ok(moment)) => moment.write(*letter, &mut text),
                _ => text.push('x'),
            }
        }
        text
    }

    /// Prepares to expand the template for many events.
    pub fn expander(&self, clock: Clock) -> Expander {
        Expander {
            uses_time: self.uses_time(),
            pieces: self.pieces.clone(),
            clock,
            second: None,
            steady: String::new(),
            gaps: Vec::new(),
            expansion: Vec::new(),
        }
    }
}

/// Expands one template, without allocating.
#[derive(Clone, Debug)]
pub struct Expander {
    pieces: Vec<Piece>,
    uses_time: bool,
    clock: Clock,
    /// That for which `steady` was made.
    second: Option<i64>,
    /// All the pieces but the varying ones.
    steady: String,
    /// Where in `steady` each varying piece goes, and its index.
    gaps: Vec<(usize, usize)>,
    expansion: Vec<u8>,
}

impl Expander {
    /// The text, in UTF-8, for an event with these headers, or why its time is of no use.
    ///
    /// Header values go in as they are, so check the result before using it as a path. The first
    /// call looks up the machine's name if the template has it.
    #[inline]
    pub fn expand(&mut self, headers: Headers<'_>) -> Result<&[u8], String> {
        self.expand_with(headers, |value, out| out.extend_from_slice(value))
    }

    /// The same, with each header's value as `write` appends it.
    #[inline]
    pub(crate) fn expand_with(
        &mut self,
        headers: Headers<'_>,
        write: impl Fn(&[u8], &mut Vec<u8>),
    ) -> Result<&[u8], String> {
        let millis = match (self.uses_time, self.clock.is_local) {
            (false, _) => 0,
            (true, true) => Timestamp::now().as_millisecond(),
            (true, false) => {
                let text = headers.get_bytes(TIMESTAMP);
                parse_timestamp(text.ok_or("the event has no `timestamp` header")?)?
            }
        };
        let second = millis.div_euclid(1000);
        if self.second != Some(second) {
            self.prepare(second)?;
        }
        let steady = self.steady.as_bytes();
        if self.gaps.is_empty() {
            return Ok(steady);
        }
        self.expansion.clear();
        let (mut from, mut digits) = (0, itoa::Buffer::new());
        for &(at, index) in &self.gaps {
            self.expansion.extend_from_slice(&steady[from..at]);
            let value = match &self.pieces[index] {
                Piece::Varying(Varying::Header(name)) => {
                    headers.get_bytes(name).unwrap_or_default()
                }
                _ => digits.format(millis).as_bytes(),
            };
            write(value, &mut self.expansion);
            from = at;
        }
        self.expansion.extend_from_slice(&steady[from..]);
        Ok(&self.expansion)
    }

    fn prepare(&mut self, second: i64) -> Result<(), String> {
        let moment = self.clock.moment(second)?;
        self.steady.clear();
        self.gaps.clear();
        for (index, piece) in self.pieces.iter_mut().enumerate() {
            match piece {
                Piece::Text(text) => self.steady.push_str(text),
                Piece::Time(letter) => moment.write(*letter, &mut self.steady),
                Piece::Varying(_) => self.gaps.push((self.steady.len(), index)),
                Piece::Host(host) => {
                    let text = host.look_up();
                    self.steady.push_str(&text);
                    *piece = Piece::Text(text);
                }
            }
        }
        self.second = Some(second);
        Ok(())
    }
}

impl Host {
    fn look_up(self) -> String {
        let found = match self {
            Self::Name => host::name(),
            Self::Address => host::address().map(|address| address.to_string()),
            Self::FullName => host::full_name(),
        };
        found.unwrap_or_else(|error| {
            let name = host::name().unwrap_or_else(|_| "localhost".into());
            log::warn!("an escape gives {name:?}, since this machine has no address: {error}");
            name
        })
    }
}

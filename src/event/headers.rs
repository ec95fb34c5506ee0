use std::fmt;
use std::ops::Range;

use super::varint;

/// Past this many headers, looking for each name among those before it would take quadratic time.
pub(crate) const FEW_HEADERS: usize = 32;

/// An event's headers, borrowed. Two are equal if they have the same headers in the same order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Headers<'a> {
    /// Names and values in turn, each as UTF-8 after its length.
    encoded: &'a [u8],
}

impl<'a> Headers<'a> {
    /// The value of the header called `name`.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.get_bytes(name)?).ok()
    }

    /// Like [`Headers::get`], without the cost of checking that the value is UTF-8.
    #[inline]
    pub fn get_bytes(&self, name: &str) -> Option<&'a [u8]> {
        self.iter_bytes()
            .find_map(|(candidate, value)| (candidate == name.as_bytes()).then_some(value))
    }

    /// Names and values, in the order they were first set.
    pub fn iter(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.iter_bytes().filter_map(|(name, value)| {
            Some((str::from_utf8(name).ok()?, str::from_utf8(value).ok()?))
        })
    }

    /// Like [`Headers::iter`], as bytes.
    #[inline]
    pub fn iter_bytes(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let mut rest = self.encoded;
        std::iter::from_fn(move || next_pair(&mut rest))
    }

    /// Whether there are no headers.
    pub fn is_empty(&self) -> bool {
        self.encoded.is_empty()
    }

    /// Copies the headers.
    pub fn to_map(&self) -> HeaderMap {
        HeaderMap {
            encoded: self.encoded.to_vec(),
        }
    }

    #[inline]
    pub(crate) fn encoded(&self) -> &'a [u8] {
        self.encoded
    }

    /// Views bytes that came from a [`HeaderMap`] or passed [`Headers::is_well_formed`].
    #[inline]
    pub(super) fn trusted(encoded: &'a [u8]) -> Self {
        Self { encoded }
    }

    pub(super) fn is_well_formed(mut encoded: &[u8]) -> bool {
        let is_ascii = encoded.is_ascii();
        let is_text = |bytes| is_ascii || str::from_utf8(bytes).is_ok();
        while !encoded.is_empty() {
            match next_pair(&mut encoded) {
                Some((name, value)) if is_text(name) && is_text(value) => {}
                _ => return false,
            }
        }
        true
    }
}

#[inline]
fn next_pair<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    Some((varint::read_bytes(rest)?, varint::read_bytes(rest)?))
}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// An event's headers, owned: one allocation, in insertion order, each name at most once.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct HeaderMap {
    encoded: Vec<u8>,
}

impl HeaderMap {
    /// No headers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Borrows the headers.
    #[inline]
    pub fn view(&self) -> Headers<'_> {
        Headers::trusted(&self.encoded)
    }

    /// The value of the header called `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.view().get(name)
    }

    /// Sets a header. One that exists keeps its place.
    #[inline]
    pub fn insert(&mut self, name: &str, value: &str) {
        let old = self.find(|candidate| candidate == name.as_bytes(), 0);
        let end = self.encoded.len();
        self.append(name, value);
        if let Some(old) = old {
            let new_len = self.encoded.len() - end;
            self.encoded[old.end..].rotate_right(new_len);
            self.encoded.drain(old);
        }
    }

    /// Keeps only the headers whose names `keep` accepts.
    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        let mut from = 0;
        while let Some(unwanted) =
            self.find(|name| !str::from_utf8(name).is_ok_and(&mut keep), from)
        {
            from = unwanted.start;
            self.encoded.drain(unwanted);
        }
    }

    /// Replaces all headers with a copy of `headers`, reusing the allocation.
    #[inline]
    pub fn assign(&mut self, headers: Headers<'_>) {
        self.encoded.clear();
        self.encoded.extend_from_slice(headers.encoded);
    }

    /// Adds a header that is known not to be there yet.
    #[inline]
    pub(crate) fn append(&mut self, name: &str, value: &str) {
        varint::write_bytes(&mut self.encoded, name.as_bytes());
        varint::write_bytes(&mut self.encoded, value.as_bytes());
    }

    /// Where the first header at or after `from` whose name is `wanted` lies.
    #[inline]
    fn find(&self, mut wanted: impl FnMut(&[u8]) -> bool, from: usize) -> Option<Range<usize>> {
        let mut rest = &self.encoded[from..];
        loop {
            let start = self.encoded.len() - rest.len();
            let (name, _) = next_pair(&mut rest)?;
            if wanted(name) {
                return Some(start..self.encoded.len() - rest.len());
            }
        }
    }
}

impl<Name: AsRef<str>, Value: AsRef<str>> FromIterator<(Name, Value)> for HeaderMap {
    /// A repeated name keeps its first place and its last value.
    fn from_iter<Pairs: IntoIterator<Item = (Name, Value)>>(pairs: Pairs) -> Self {
        let pairs: Vec<_> = pairs.into_iter().collect();
        let pairs = pairs
            .iter()
            .map(|(name, value)| (name.as_ref(), value.as_ref()));
        let mut map = Self::new();
        if pairs.len() <= FEW_HEADERS {
            pairs.for_each(|(name, value)| map.insert(name, value));
            return map;
        }
        let mut last: std::collections::HashMap<_, _> = pairs.clone().collect();
        for (name, _) in pairs {
            if let Some(value) = last.remove(name) {
                map.append(name, value);
            }
        }
        map
    }
}

impl fmt::Debug for HeaderMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(map: &HeaderMap) -> Vec<(&str, &str)> {
        map.view().iter().collect()
    }

    #[test]
    fn a_replaced_header_keeps_its_place() {
        let mut map = HeaderMap::from_iter([("a", "1"), ("město", "北京"), ("", "")]);
        map.insert("a", "a longer value");
        map.insert("město", "");
        assert_eq!(
            pairs(&map),
            [("a", "a longer value"), ("město", ""), ("", "")]
        );
        map.retain(|name| name == "město");
        assert_eq!(pairs(&map), [("město", "")]);
    }

    #[test]
    fn many_headers_collect_like_few() {
        let input = (0..200).map(|n| (format!("name{}", n % 70), n.to_string()));
        let mut expected = HeaderMap::new();
        input
            .clone()
            .for_each(|(name, value)| expected.insert(&name, &value));
        assert_eq!(input.collect::<HeaderMap>(), expected);
    }
}

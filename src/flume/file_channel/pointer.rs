use std::collections::BTreeMap;

/// Where a put lies. Flume names an event by nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pointer {
    /// The `N` of `log-N`.
    pub log: u32,
    /// The first byte of the record.
    pub offset: u32,
}

impl From<u64> for Pointer {
    fn from(bits: u64) -> Self {
        Self {
            log: (bits >> 32) as u32,
            offset: bits as u32,
        }
    }
}

impl From<Pointer> for u64 {
    fn from(pointer: Pointer) -> Self {
        u64::from(pointer.log) << 32 | u64::from(pointer.offset)
    }
}

/// Pointers in two bytes each: their low 16 bits, in order, under their high 48.
#[derive(Default)]
pub(super) struct PointerSet(BTreeMap<u64, Vec<u16>>);

impl PointerSet {
    pub fn insert(&mut self, pointer: Pointer) {
        let bits = u64::from(pointer);
        let page = self.0.entry(bits >> 16).or_default();
        if let Err(index) = page.binary_search(&(bits as u16)) {
            page.insert(index, bits as u16);
        }
    }

    pub fn contains(&self, pointer: Pointer) -> bool {
        let bits = u64::from(pointer);
        let page = self.0.get(&(bits >> 16));
        page.is_some_and(|page| page.binary_search(&(bits as u16)).is_ok())
    }

    pub fn iter(&self) -> impl Iterator<Item = Pointer> {
        self.0.iter().flat_map(|(high, page)| {
            page.iter()
                .map(move |low| Pointer::from(high << 16 | u64::from(*low)))
        })
    }
}

//! Making the open segment longer. Unlike starting the next, that waits for no sync: the commit
//! that first uses the new blocks makes them durable.

use super::Writer;
use super::roll::{GROWTH, slack_for_takes};
use crate::disk;
use crate::wal::Offset;

impl Writer {
    /// Gives the segment room for puts up to `end`, and returns its new length. `None` leaves it to
    /// [`Writer::roll`], which also deals with a disk that is nearly full or failing.
    pub fn grow(&mut self, end: Offset) -> Option<Offset> {
        let (config, open) = (&self.config, self.file.as_mut()?);
        let most = config.max_segment_bytes();
        let larger = |len: &u64| (*len < most).then(|| most.min(len * GROWTH));
        let len = std::iter::successors(larger(&open.allocated.0), larger)
            .find(|len| end.0 + slack_for_takes(*len) <= *len)?;
        let free = config.disk.free_bytes(disk::parent_of(&open.path)).ok()?;
        if free.checked_sub(len - open.allocated.0)? < config.minimum_required_space {
            return None;
        }
        open.file.allocate(len).ok()?;
        open.allocated = Offset(len);
        Some(open.allocated)
    }
}

//! Telling a bucket that the store refuses from a store that refuses everything.
//!
//! The first sends that bucket's events to dead letters, so that a header holds up no other event.
//! The second is an outage.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::sync::Arc;

use parking_lot::Mutex;

use super::shared::Shared;
use crate::disk;

/// How many denied buckets are remembered.
const DENIED_BUCKETS: usize = 10_000;

/// Whether an error in making a file says that nothing was made, and may be due to its path.
pub(crate) fn is_refusal(error: &disk::Error) -> bool {
    is_bad_path(error) || is_denial(error)
}

pub(crate) fn is_bad_path(error: &disk::Error) -> bool {
    use ErrorKind::*;
    matches!(error.cause.kind(), NotADirectory | InvalidFilename)
}

fn is_denial(error: &disk::Error) -> bool {
    use ErrorKind::*;
    matches!(error.cause.kind(), PermissionDenied | QuotaExceeded)
}

#[derive(Default)]
pub(crate) struct Refusals {
    /// The buckets that were denied at a time when the store allowed another.
    denied: Mutex<HashSet<Arc<str>>>,
}

impl Refusals {
    /// Fails unless each refusal is due to its bucket. `created` are the buckets that got their files
    /// in the same step.
    pub fn judge<'a>(
        shared: &Shared,
        refused: impl Iterator<Item = (&'a Arc<str>, &'a disk::Error)>,
        created: impl Iterator<Item = &'a Arc<str>>,
    ) -> Result<(), disk::Error> {
        let setup = &shared.setup;
        let mut denied = shared.refusals.denied.lock();
        let allows_others = created.inspect(|it| _ = denied.remove(*it)).count() > 0;
        let mut is_root_sound = allows_others;
        for (bucket, error) in refused {
            if !setup.paths_have_headers() {
                return Err(error.clone());
            } else if is_bad_path(error) {
                if !std::mem::replace(&mut is_root_sound, true) {
                    let _waiting = shared.waiting_on_store();
                    setup.store.check(&setup.root)?;
                }
            } else if allows_others {
                if denied.len() >= DENIED_BUCKETS {
                    denied.clear();
                }
                denied.insert(Arc::clone(bucket));
            } else if !denied.contains(bucket) {
                return Err(error.clone());
            }
        }
        Ok(())
    }
}

//! What a stream's cursor holds beside its [`FilePosition`]. This is part of the stored format.

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::order::Numbering;
use super::proof::Proof;
use crate::channel::record;
use crate::ingest::Position;
use crate::ingest::file::FilePosition;

/// Why a file has a cursor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Role {
    #[default]
    Read,
    /// It was rotated before its log was first seen.
    Ignored,
    /// It is another program's, whatever its name suggests.
    Foreign,
    /// All that it has was sent from another file.
    Copy,
    /// It is no file: the group with this path has had its first scan.
    Group,
}

/// What is known of one stream.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct State {
    pub role: Role,
    /// Whether it was the last to have its log's own name.
    pub is_current: bool,
    pub is_in_group: bool,
    /// Whether only its name and time suggest that it is rotated, and not a log of its own.
    pub is_guess: bool,
    /// Whether it was rotated, has lost its writer and has been sent to its last byte.
    pub is_finished: bool,
    /// Whether its file was deleted, and has been sent to its last byte.
    pub is_drained: bool,
    /// Whether no file has it.
    pub is_gone: bool,
    /// Whether it may be in a file that cannot be read.
    pub is_awaited: bool,
    /// The greatest length that its file was seen to have.
    pub len: u64,
    /// Set if its first event began in the generation before: that one, and where it ended.
    pub joined: Option<(u64, u64)>,
    /// Whether it is to be read again, even where the next generation has its end.
    pub is_rewound: bool,
}

/// What is known of a log. Each of its cursors has a copy, and the latest counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct LogState {
    /// Where its name leads, if that is a link.
    pub target: Option<OsString>,
    /// That of the directory which holds it.
    pub device: Option<u64>,
    pub numbering: Numbering,
    /// Whether its name has passed to a new file, so that it is not only ever copied.
    pub was_renewed: bool,
    /// Rotated files that last changed before this time were too many to remember one by one.
    pub forgotten_before: Option<i64>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Details {
    /// `None` if that is the mark's path.
    pub log: Option<OsString>,
    /// Later generations have higher ones. It is 0 in a cursor that had only a mark.
    pub generation: u64,
    pub state: State,
    pub log_state: LogState,
    pub proof: Proof,
}

/// The decoded cursor of a followed file.
pub(crate) struct Cursor {
    pub(crate) mark: FilePosition,
    pub(super) details: Details,
}

impl Cursor {
    /// `None` for a position that no file source wrote.
    pub fn parse(position: &Position) -> Option<Self> {
        let (mark, details) = FilePosition::with_details(position)?;
        let details = match details {
            Some(bytes) => record::deserialize(&bytes)?,
            None => Details {
                state: State {
                    is_current: true,
                    len: mark.offset,
                    ..State::default()
                },
                proof: Proof::of_samples(mark.fingerprint),
                ..Details::default()
            },
        };
        Some(Self { mark, details })
    }

    pub(super) fn log(&self) -> &Path {
        (self.details.log.as_deref()).map_or(&self.mark.path, Path::new)
    }

    /// Whether there is a file that it could read.
    pub fn has_file(&self) -> bool {
        !self.details.state.is_gone && self.details.state.role != Role::Group
    }

    /// Whether its file is one that lines are or were sent from.
    pub fn is_read(&self) -> bool {
        self.has_file() && self.details.state.role == Role::Read
    }

    /// Whether its file is in a group, or is still being read outside them.
    pub fn is_followed(&self) -> bool {
        self.is_read() && (self.details.state.is_in_group || !self.details.state.is_finished)
    }

    /// The start of its file, which is still known by all that was read of it.
    pub fn rewound(self) -> Position {
        let (mark, mut details) = (self.mark.rewound(), self.details);
        if details.generation == 0 {
            return mark.to_position();
        }
        (details.state.role, details.state.is_finished) = (Role::Read, false);
        (details.state.joined, details.state.is_rewound) = (None, true);
        mark.to_position_with(&record::serialize(&details))
    }
}

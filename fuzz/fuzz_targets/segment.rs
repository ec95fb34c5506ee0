//! Segments of any frames and bytes. Frames get true checksums, or few would pass the first check.

#![no_main]

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use libfuzzer_sys::fuzz_target;
use penstock::disk::Disk;

#[derive(Arbitrary, Debug)]
enum Piece<'a> {
    Bytes(&'a [u8]),
    Frame {
        kind: u8,
        flags: u8,
        first_seq: Number,
        events: Number,
        event_bytes: Number,
        synced: Number,
        payload: &'a [u8],
        claimed_len: Option<u32>,
    },
}

/// Mostly small, since those are the ones that relate to each other.
#[derive(Arbitrary, Clone, Copy, Debug)]
enum Number {
    Small(u8),
    Medium(u16),
    Large(u64),
}

impl Number {
    fn bytes(self) -> [u8; 8] {
        match self {
            Self::Small(number) => number.into(),
            Self::Medium(number) => number.into(),
            Self::Large(number) => number,
        }
        .to_le_bytes()
    }
}

fuzz_target!(|input: (u8, u16, Vec<Piece>)| {
    let (which, kept_bytes, pieces) = input;
    let disk = penstock_fuzz::small_channel();
    disk.remove("/checkpoint/penstock.checkpoint".as_ref())
        .unwrap();
    let segment =
        penstock_fuzz::inspect(&disk).unwrap().all_segments()[usize::from(which % 3)].clone();
    let salt = segment.id.salt;
    let mut file = disk.read_file(&segment.path).unwrap();
    file.truncate(kept_bytes.into());
    for piece in pieces {
        match piece {
            Piece::Bytes(bytes) => file.extend(bytes),
            Piece::Frame {
                kind,
                flags,
                first_seq,
                events,
                event_bytes,
                synced,
                payload,
                claimed_len,
            } => {
                let mut header = (file.len() as u64).to_le_bytes().to_vec();
                header.extend(crc32fast::hash(payload).to_le_bytes());
                header.extend(claimed_len.unwrap_or(payload.len() as u32).to_le_bytes());
                header.extend(first_seq.bytes());
                header.extend(&event_bytes.bytes()[..4]);
                header.extend(&synced.bytes()[..4]);
                header.extend([0; 4]);
                header.extend(&events.bytes()[..2]);
                header.extend([kind % 7, flags % 33]);
                let mut checksum = crc32fast::Hasher::new_with_initial((salt >> 32) as u32);
                checksum.update(&header);
                file.extend((salt as u32 | 1).to_le_bytes());
                file.extend(checksum.finalize().to_le_bytes());
                file.extend(header[8..].iter().chain(payload));
            }
        }
    }
    disk.write_file(&segment.path, &file).unwrap();
    penstock_fuzz::exercise(&disk);
});

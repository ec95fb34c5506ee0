//! The checkpoint file, the state file and the stamp, holding anything, with or without a true
//! checksum.

#![no_main]

use libfuzzer_sys::fuzz_target;

const CHECKPOINT: &str = "/checkpoint/penstock.checkpoint";
const FILES: [&str; 3] = [CHECKPOINT, "/data/penstock.state", "/data/penstock.id"];

fuzz_target!(|input: (u8, bool, u8, u8, &[u8])| {
    let (file, is_sealed, cut_from, cut_len, inserted) = input;
    let disk = penstock_fuzz::small_channel();
    // A change to a real checkpoint keeps the random ids that make it apply.
    let mut record = disk.read_file(CHECKPOINT).unwrap();
    let start = record.len().min(cut_from.into());
    record.splice(
        start..record.len().min(start + usize::from(cut_len)),
        inserted.iter().copied(),
    );
    if is_sealed && record.len() >= 20 {
        let payload_len = record.len() as u32 - 20;
        record[16..20].copy_from_slice(&payload_len.to_le_bytes());
        let checksum = crc32fast::hash(&record[12..]);
        record[8..12].copy_from_slice(&checksum.to_le_bytes());
    }
    disk.write_file(FILES[usize::from(file) % FILES.len()], &record.repeat(2))
        .unwrap();
    penstock_fuzz::exercise(&disk);
});

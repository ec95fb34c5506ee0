//! Compressed files: sound, unfinished and damaged.

use std::fs;
use std::io::{Read, Write};

use super::formats::read;
use crate::source_rig::{gzip, numbered, text};
use crate::spooldir::spool;

fn all_of(mut encoder: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).unwrap();
    bytes
}

/// With deflated members.
fn zip(members: &[&[u8]]) -> Vec<u8> {
    let (mut file, mut directory) = (Vec::new(), Vec::new());
    for (content, name) in members.iter().zip(b'a'..) {
        let data = all_of(flate2::read::DeflateEncoder::new(
            *content,
            Default::default(),
        ));
        let numbers = [
            crc32fast::hash(content),
            data.len() as u32,
            content.len() as u32,
            1,
        ];
        let numbers = numbers.map(u32::to_le_bytes).concat();
        let common = [&[20, 0, 0, 0, 8, 0, 0, 0, 33, 0][..], &numbers].concat();
        let offset = (file.len() as u32).to_le_bytes();
        directory.extend(
            [
                &b"PK\x01\x02\x14\0"[..],
                &common,
                &[0; 10],
                &offset,
                &[name],
            ]
            .concat(),
        );
        file.extend([&b"PK\x03\x04"[..], &common, &[name], &data].concat());
    }
    let count = (members.len() as u16).to_le_bytes();
    let [size, offset] = [&directory, &file].map(|part| (part.len() as u32).to_le_bytes());
    let end = [
        &b"PK\x05\x06\0\0\0\0"[..],
        &count,
        &count,
        &size,
        &offset,
        &[0, 0],
    ]
    .concat();
    [file, directory, end].concat()
}

/// An archive in each format, with a member or stream for each part.
fn archives(parts: &[&[u8]]) -> [(&'static str, Vec<u8>); 5] {
    let each = |pack: fn(&[u8]) -> Vec<u8>| parts.iter().flat_map(|part| pack(part)).collect();
    [
        ("gzip", each(|part| gzip(part))),
        (
            "zstd",
            each(|part| {
                let mut encoder = zstd::stream::read::Encoder::new(part, 1).unwrap();
                encoder.include_checksum(true).unwrap();
                all_of(encoder)
            }),
        ),
        (
            "xz",
            each(|part| all_of(liblzma::read::XzEncoder::new(part, 0))),
        ),
        (
            "bzip2",
            each(|part| {
                all_of(bzip2::read::BzEncoder::new(
                    part,
                    bzip2::Compression::fast(),
                ))
            }),
        ),
        ("zip", zip(parts)),
    ]
}

fn sample() -> (Vec<String>, [(&'static str, Vec<u8>); 5]) {
    let lines = numbered("line", 0..1200);
    let (first, second) = (text(&lines[..600]), text(&lines[600..]));
    (lines, archives(&[first.as_bytes(), b"", second.as_bytes()]))
}

#[test]
fn every_member_of_an_archive_is_read_once_across_kills() {
    let (lines, archives) = sample();
    for (format, archive) in archives {
        assert_eq!(read("", archive), lines, "{format}");
    }
    assert_eq!(read("", zip(&[b"a\nb", b"c"])), ["a", "b", "c"]);
}

#[test]
fn a_half_written_archive_stays_and_goes_on_when_it_is_whole() {
    let (lines, archives) = sample();
    for (format, archive) in archives {
        let mut rig = spool("deletePolicy = immediate");
        rig.write("a", "");
        let mut written = 0;
        for end in [12, archive.len() * 3 / 4, archive.len() - 1] {
            rig.append("a", &archive[std::mem::replace(&mut written, end)..end]);
            rig.settle();
            rig.stop();
            assert_eq!(rig.names(), ["a"], "{format} up to {end}");
            assert!(lines.starts_with(&rig.bodies()), "{format} up to {end}");
        }
        rig.append("a", &archive[written..]);
        rig.run_until(|rig, _| rig.names().is_empty());
        assert_eq!(rig.bodies(), lines, "{format}");
    }
}

#[test]
fn an_archive_whose_writer_pauses_between_members_is_not_finished() {
    let mut rig = spool("deletePolicy = immediate");
    let mut writer = fs::File::create(rig.path("a")).unwrap();
    writer.write_all(&gzip("one\ntw")).unwrap();
    rig.expect(1);
    writer.write_all(&gzip("o\n")).unwrap();
    drop(writer);
    rig.run_until(|rig, _| rig.names().is_empty());
    assert_eq!(rig.bodies(), ["one", "two"]);
}

#[test]
fn a_damaged_archive_is_neither_deleted_nor_marked_and_stops_nothing() {
    for policy in [
        "deletePolicy = immediate",
        "",
        "trackingPolicy = tracker_dir",
    ] {
        let mut rig = spool(policy);
        let (_, archives) = sample();
        for (format, mut archive) in archives.clone() {
            let at = archive.len() * 3 / 4;
            archive[at] ^= 0x55;
            rig.write(format, archive);
        }
        rig.write("zz", "sound\n");
        rig.run_until(|rig, _| rig.count("files completed") > 0);
        rig.settle();
        assert_eq!(
            (rig.count("files completed"), rig.count("file warnings")),
            (1, 5)
        );
        assert!(archives.iter().all(|(format, _)| rig.path(format).exists()));
        assert_eq!(rig.events.last().unwrap().body, b"sound");
    }
}

#[test]
fn a_file_of_a_kind_that_has_no_lines_stays_and_gives_no_event() {
    let mut tar = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(2);
    tar.append_data(&mut header, "a.log", &b"a\n"[..]).unwrap();
    let mut rig = spool("deletePolicy = immediate");
    rig.write("1.tar.gz", gzip(tar.into_inner().unwrap()));
    rig.write("2.gz.zip", zip(&[&gzip("a\n")]));
    rig.write("3.lz4", b"\x04\x22\x4d\x18\x64\x40\xa7\x02\0\0\x80a\n");
    rig.write("4.utf32", b"\xff\xfe\0\0a\0\0\0\n\0\0\0");
    rig.write("5.txt", "PAR1 and BZh9 are text\n");
    rig.expect(1);
    assert_eq!(rig.bodies(), ["PAR1 and BZh9 are text"]);
    assert_eq!(rig.names(), ["1.tar.gz", "2.gz.zip", "3.lz4", "4.utf32"]);
    assert_eq!(rig.count("file warnings"), 4);
}

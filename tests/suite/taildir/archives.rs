//! Rotated files that are compressed, in each format.

use std::fs;
use std::io::Write;

use super::rotation::{compress, lines, survives};
use super::{sends_only, tail};
use crate::source_rig::gzip;

const ENDINGS: [&str; 5] = ["gz", "zst", "xz", "bz2", "zip"];

fn packed(ending: &str, text: &str) -> Vec<u8> {
    let bytes = text.as_bytes();
    match ending {
        "gz" => gzip(bytes),
        "zst" => zstd::encode_all(bytes, 1).unwrap(),
        "xz" => liblzma::encode_all(bytes, 0).unwrap(),
        "bz2" => {
            let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        }
        _ => zip(bytes),
    }
}

fn zip(bytes: &[u8]) -> Vec<u8> {
    let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
    let file = archive.new_file("app.log");
    let file = file.compression_method(rawzip::CompressionMethod::DEFLATE);
    let (mut entry, config) = file.start().unwrap();
    let encoder = flate2::write::DeflateEncoder::new(&mut entry, flate2::Compression::fast());
    let mut writer = config.wrap(encoder);
    writer.write_all(bytes).unwrap();
    let (encoder, descriptor) = writer.finish().unwrap();
    encoder.finish().unwrap();
    entry.finish(descriptor).unwrap();
    archive.finish().unwrap()
}

#[test]
fn a_log_is_finished_from_an_archive_and_the_next_is_read_from_another() {
    for ending in ENDINGS {
        survives(400, |rig| {
            rig.write(
                format!("app.log.2.{ending}"),
                packed(ending, &lines(0..200)),
            );
            rig.write(
                format!("app.log.1.{ending}"),
                packed(ending, &lines(200..300)),
            );
            fs::remove_file(rig.path("app.log")).unwrap();
            rig.write("app.log", lines(300..400));
        });
    }
}

#[test]
fn an_archive_that_is_being_written_repeats_nothing_of_its_original() {
    // As logrotate and Logback name them.
    for (original, stem) in [
        ("app.log.1", "app.log.1"),
        (
            "app.2027-01-01.0.log8812345678901.tmp",
            "app.2027-01-01.0.log",
        ),
    ] {
        for (ending, pattern) in ENDINGS
            .iter()
            .flat_map(|it| [(it, "app.log"), (it, "app.*")])
        {
            let mut rig = tail(pattern, "");
            rig.write("app.log", lines(0..100));
            rig.expect(100);
            rig.append("app.log", lines(100..200));
            rig.rename("app.log", original);
            rig.write("app.log", lines(200..300));
            let (name, archive) = (format!("{stem}.{ending}"), packed(ending, &lines(0..200)));
            rig.write(&name, "");
            let ends = [
                0,
                3,
                40,
                archive.len() / 2,
                archive.len() - 4,
                archive.len(),
            ];
            for (step, piece) in ends.windows(2).enumerate() {
                rig.append(&name, &archive[piece[0]..piece[1]]);
                rig.expect(300);
                if step == 2 {
                    rig.kill();
                }
            }
            fs::remove_file(rig.path(original)).unwrap();
            rig.append("app.log", lines(300..301));
            sends_only(&mut rig, &lines(0..301));
        }
    }
}

#[test]
fn a_log_that_is_compressed_where_it_is_has_its_rest_sent() {
    for pattern in ["app.log", "app.*"] {
        let mut rig = tail(pattern, "");
        rig.write("app.log", lines(0..100));
        rig.expect(100);
        rig.stop();
        rig.append("app.log", lines(100..200));
        compress(&rig, "app.log");
        sends_only(&mut rig, &lines(0..200));
    }
}

#[test]
fn archives_that_outlive_the_known_file_are_read_in_order() {
    let mut rig = tail("app.log", "");
    rig.write("app.log", lines(0..100));
    rig.expect(100);
    rig.stop();
    fs::remove_file(rig.path("app.log")).unwrap();
    for (number, first) in [(3, 100), (2, 200), (1, 300)] {
        rig.write(
            format!("app.log.{number}.gz"),
            gzip(lines(first..first + 100)),
        );
    }
    rig.write("app.log", lines(400..500));
    sends_only(&mut rig, &lines(0..500));
}

#[test]
fn a_finished_archive_that_is_unpacked_or_packed_anew_is_not_sent_again() {
    let mut rig = tail("app.log", "");
    rig.write("app.log", lines(0..100));
    rig.expect(100);
    rig.rename("app.log", "app.log.1");
    rig.write("app.log", lines(100..200));
    compress(&rig, "app.log.1");
    sends_only(&mut rig, &lines(0..200));
    rig.write("app.log.1", lines(0..100));
    sends_only(&mut rig, &lines(0..200));
    fs::remove_file(rig.path("app.log.1.gz")).unwrap();
    rig.write("app.log.1.xz", packed("xz", &lines(0..100)));
    fs::remove_file(rig.path("app.log.1")).unwrap();
    sends_only(&mut rig, &lines(0..200));
}

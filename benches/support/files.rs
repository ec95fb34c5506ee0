//! Writing inputs, and reading outputs back.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

/// The length of a generated line, with its line feed.
pub const LINE_BYTES: usize = 200;
/// The values of `state=` in generated lines, each as likely as the others.
pub const STATES: [&str; 4] = ["CZ", "US", "DE", "FR"];

/// Writes and syncs `count` distinct lines like an access log's.
pub fn write_lines(path: &Path, count: usize) {
    let mut rng = fastrand::Rng::with_seed(1);
    let filler: String = std::iter::repeat_with(|| rng.alphanumeric())
        .take(4096)
        .collect();
    let line = |number| {
        let (host, state) = (rng.u8(..), STATES[rng.usize(..STATES.len())]);
        let mut line = String::with_capacity(LINE_BYTES);
        line += &format!("192.0.2.{host} [01/Mar/2026:10:00:00] id={number} state={state} GET /");
        line += &filler[rng.usize(..2048)..][..LINE_BYTES - 1 - line.len()];
        line
    };
    write_each(path, (0..count).map(line));
}

/// Writes and syncs the lines, each with a line feed.
pub fn write_each(path: &Path, lines: impl Iterator<Item = impl AsRef<[u8]>>) {
    let mut out = BufWriter::with_capacity(1 << 20, File::create(path).unwrap());
    for line in lines {
        out.write_all(line.as_ref())
            .and_then(|()| out.write_all(b"\n"))
            .unwrap();
    }
    out.into_inner().unwrap().sync_all().unwrap();
}

/// The lines of a file of text.
pub fn lines_in(path: &Path) -> impl Iterator<Item = String> + use<> {
    let file = BufReader::with_capacity(1 << 20, File::open(path).unwrap());
    file.lines().map(Result::unwrap)
}

/// Makes a file beside `input`, with `extension`, of what `change` makes of its lines.
pub fn rewrite_lines(
    input: &Path,
    extension: &str,
    change: impl Fn(&str) -> Option<String>,
) -> PathBuf {
    let output = input.with_extension(extension);
    write_each(&output, lines_in(input).filter_map(|line| change(&line)));
    output
}

/// The lengths of the files together.
pub fn bytes_in(files: &[PathBuf]) -> u64 {
    files
        .iter()
        .map(|file| file.metadata().unwrap().len())
        .sum()
}

/// The files in `dir`, in order of name.
pub fn files_in(dir: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    files
}

/// Drops what is synced of a file from the page cache.
pub fn forget(file: &File) {
    rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
}

/// The length and checksum of some files joined together.
pub fn fingerprint(files: &[PathBuf]) -> (u64, u32) {
    let (mut len, mut hasher, mut buffer) = (0, crc32fast::Hasher::new(), vec![0; 1 << 20]);
    for path in files {
        let mut file = File::open(path).unwrap();
        while let read @ 1.. = file.read(&mut buffer).unwrap() {
            hasher.update(&buffer[..read]);
            len += read as u64;
        }
    }
    (len, hasher.finalize())
}

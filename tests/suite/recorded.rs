//! Each case recorded from Flume gives Flume's output, or exactly the documented difference.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::support::Sandbox;

const DIFFERENCES: &str = include_str!("../../docs/flume-differences.md");

/// Penstock's output, for the cases where it is not `flume`'s.
fn difference(case: &str, flume: &[u8], input: &[u8]) -> Option<Vec<u8>> {
    let text = String::from_utf8_lossy(flume);
    let changed = match case {
        "crlf" => text.replace("\r\n", "\n"),
        "utf8-bom" => text.replacen('\u{feff}', "", 1),
        "empty-file" => text.replace("{basename=b.log} \n", ""),
        "long-lines-ascii" => text.replace("\n\n", "\n"),
        "long-lines-astral" => text.replace("?\n?", "\n😀"),
        "static" => text.replace("Plze\u{c5}\u{88}", "Plzeň"),
        "invalid-utf8-fail" => return Some(input.into()),
        "truncated-utf8-at-eof" => return Some([input, b"\n"].concat()),
        _ => return None,
    };
    Some(changed.into())
}

/// The lines, with the headers of each in alphabetical order.
fn with_sorted_headers(output: &[u8]) -> Vec<String> {
    let sort = |line: &[u8]| {
        let line = line.escape_ascii().to_string();
        let Some((headers, body)) = line
            .strip_prefix('{')
            .and_then(|rest| rest.split_once("} "))
        else {
            return line;
        };
        let mut headers: Vec<_> = headers.split(", ").collect();
        headers.sort_unstable();
        format!("{{{}}} {body}", headers.join(", "))
    };
    output.split(|&byte| byte == b'\n').map(sort).collect()
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    paths
}

fn run(dir: &Path) {
    let case = dir.file_name().unwrap().to_str().unwrap();
    let sandbox = Sandbox::new(&["out/k1", "out/k2", "out/k3", "out/k4"]);
    let mut input = Vec::new();
    for file in entries(&dir.join("in")) {
        let (name, bytes) = (
            Path::new("in").join(file.file_name().unwrap()),
            fs::read(&file).unwrap(),
        );
        sandbox.write(&name, &bytes);
        File::open(sandbox.path(name))
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
        input.extend(bytes);
    }
    sandbox.run_until_idle(
        fs::read_to_string(dir.join("flume.conf"))
            .unwrap()
            .replace("@DIR@", "."),
    );

    for file in entries(&dir.join("expected")) {
        let sink = file.file_stem().unwrap().to_str().unwrap();
        let flume = fs::read(&file).unwrap();
        let different = difference(case, &flume, &input);
        assert_ne!(different.as_ref(), Some(&flume), "{case} no longer differs");
        assert_eq!(
            DIFFERENCES.contains(&format!("| `{case}` |")),
            different.is_some(),
            "{case} in the documentation"
        );
        let output = sandbox.output_bytes(&format!("out/{sink}"));
        assert_eq!(
            with_sorted_headers(&output),
            with_sorted_headers(&different.unwrap_or(flume)),
            "{case}, sink {sink}"
        );
    }
}

#[test]
fn every_recorded_case_gives_flumes_output_or_the_documented_difference() {
    let mut cases = entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recorded"));
    cases.retain(|case| case.is_dir());
    assert!(!cases.is_empty());
    for group in cases.chunks(4) {
        std::thread::scope(|scope| {
            group
                .iter()
                .for_each(|case| drop(scope.spawn(|| run(case))))
        });
    }
}

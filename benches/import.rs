//! Importing a backlog that real Flume wrote.

use std::fs::{self, File};
use std::path::Path;

use crate::flume::{Flume, java};
use crate::report::{Row, Target::AtLeast};
use crate::support::{self, Samples, files_in, fingerprint, measure, penstock};

/// Nearly all the time goes into Flume queueing them.
const LINES: usize = 1_000_000;
const RUNS: usize = 3;

pub fn run() {
    let (scratch, lines) = (support::scratch(), support::scaled(LINES));
    let (flumes, input) = (scratch.path(), scratch.path().join("input.log"));
    support::write_lines(&input, lines);
    let_flume_queue(flumes, &input, lines);
    let sent = fingerprint(&[input]);
    for (work, dirs) in [
        ("Import of Flume's backlog", &["data", "checkpoint"][..]),
        (
            "Import of Flume's backlog, without its checkpoint",
            &["data"],
        ),
    ] {
        let import = |_| {
            let site = support::scratch();
            for name in dirs {
                let dir = site.path().join(name);
                fs::create_dir(&dir).unwrap();
                for file in files_in(&flumes.join(name))
                    .iter()
                    .filter(|it| it.is_file())
                {
                    fs::hard_link(file, dir.join(file.file_name().unwrap())).unwrap();
                }
            }
            // With no input and no sink, the agent ends when the import has.
            fs::create_dir(site.path().join("in")).unwrap();
            let source = "a1.sources.r1.type = spooldir \n a1.sources.r1.spoolDir = in";
            fs::write(
                site.path().join("agent.conf"),
                config(Path::new("."), lines, source),
            )
            .unwrap();
            support::settle();
            let mut agent = penstock(site.path(), "agent -f agent.conf --until-idle");
            let usage = measure(agent.stderr(File::create(site.path().join("log")).unwrap()));
            let output = site.path().join("output.log");
            measure(penstock(site.path(), "take data").stdout(File::create(&output).unwrap()));

            assert_eq!(fingerprint(&[output]), sent, "something else was imported");
            usage
        };
        let runs: Vec<_> = (0..support::runs(RUNS)).map(import).collect();
        let rates = Samples::of(&runs, |run| lines as f64 / run.seconds);
        Row::new(work, "events/s", &rates)
            .usage(&runs)
            .target(AtLeast(1e6))
            .record();
    }
}

fn config(dir: &Path, lines: usize, source: &str) -> String {
    let dir = dir.display();
    format!(
        "a1.sources = r1 \n a1.channels = c1 \n a1.sources.r1.channels = c1 \n {source}
         a1.channels.c1.type = file \n a1.channels.c1.capacity = {}
         a1.channels.c1.dataDirs = {dir}/data \n a1.channels.c1.checkpointDir = {dir}/checkpoint",
        lines + 10_000
    )
}

/// Has Flume read all of `input` into a channel in `dir`, with a header, and then stops it.
fn let_flume_queue(dir: &Path, input: &Path, lines: usize) {
    let positions = dir.join("positions.json");
    let source = format!(
        "a1.sources.r1.type = TAILDIR \n a1.sources.r1.filegroups = g
         a1.sources.r1.filegroups.g = {} \n a1.sources.r1.positionFile = {}
         a1.sources.r1.batchSize = 1000 \n a1.sources.r1.fileHeader = true",
        input.display(),
        positions.display()
    );
    let mut flume = Flume::start_with(java(512), dir, &config(dir, lines, &source));
    let at_end = format!("\"pos\":{},", input.metadata().unwrap().len());
    let has_read_all = || fs::read_to_string(&positions).is_ok_and(|it| it.contains(&at_end));
    flume.wait_until("Flume to read its input", has_read_all);
    flume.stop();
}

//! The `exec` and `stdout` sinks.

use std::time::{Duration, Instant};

use penstock::internal::ingest::REASON_HEADER;
use penstock::{Event, Limits, MemoryChannel};
use rustix::process::Signal;

use super::sending::Sending;
use crate::support::{PENSTOCK, Process, Sandbox};

/// An `exec` sink whose program runs `at_end` after each batch, with its lines in `$batch`.
fn exec(sandbox: &Sandbox, at_end: &str, keys: &str, words: &str) -> Sending {
    let script = format!(
        "cd '{}'\nwhile IFS= read -r line; do case $line in\n\
         end*) n=${{line#end }}; {at_end}; batch= ;;\n*) batch=\"$batch$line\n\" ;; esac; done",
        sandbox.path("").display()
    );
    sandbox.write("sink.sh", script);
    let command = format!("/bin/sh {}", sandbox.path("sink.sh").display());
    let events = Vec::from_iter(words.split(' ').map(Event::new));
    let keys = format!("type = exec \n command = {command} \n {keys}");
    Sending::new(&keys, &events, MemoryChannel::new(Limits::default()).into())
}

const STORE: &str = r#"printf %s "$batch" >> out; echo ok $n"#;

/// The id and the body of each event that the program has stored.
fn stored(sandbox: &Sandbox) -> (Vec<String>, Vec<String>) {
    let text = std::fs::read_to_string(sandbox.path("out")).unwrap();
    let read = |line| {
        let event: serde_json::Value = serde_json::from_str(line).unwrap();
        ["id", "body"]
            .map(|name| event[name].as_str().unwrap().to_owned())
            .into()
    };
    text.lines().map::<(_, _), _>(read).unzip()
}

#[test]
fn a_program_gets_each_event_once_and_can_reject_one() {
    let sandbox = Sandbox::new(&[]);
    let at_end =
        format!("case $batch in *bad*) echo reject $n no such column ;; *) {STORE} ;; esac");
    let mut sending = exec(&sandbox, &at_end, "batchSize = 3", "a bad end\n1  e");
    sending.run().unwrap();
    assert_eq!(stored(&sandbox).1, ["a", "end\n1", "", "e"]);
    let letters = sending.dead_letters.take().unwrap().take(9).unwrap();
    let reasons = Vec::from_iter(
        letters
            .iter()
            .map(|it| (it.body, it.headers.get(REASON_HEADER))),
    );
    assert_eq!(
        reasons,
        [(&b"bad"[..], Some("the program rejects it: no such column"))]
    );
}

#[test]
fn only_an_acknowledgement_of_that_batch_commits_it() {
    for (first_time, cause) in [
        ("exit 3", "ended (exit status: 3) before it acknowledged"),
        ("echo retry $n busy", "asks for a retry: busy"),
        ("echo ok", "printed `ok`"),
        ("echo ok 7", "printed `ok 7`"),
        ("sleep 100", "no answer within 2000 ms"),
    ] {
        let sandbox = Sandbox::new(&[]);
        let at_end = format!(
            r#"if [ -e out ]; then {STORE}; else printf %s "$batch" > out; {first_time}; fi"#
        );
        let timeout = if cause.contains("within") {
            2000
        } else {
            60_000
        };
        let mut sending = exec(
            &sandbox,
            &at_end,
            &format!("requestTimeout = {timeout}"),
            "a b",
        );
        let error = sending.run().unwrap_err();
        assert!(error.contains(cause), "{error}");
        assert_eq!(sending.left(), 2);
        sending.run_through_failures();
        let (ids, bodies) = stored(&sandbox);
        assert_eq!(bodies, ["a", "b", "a", "b"]);
        assert!(ids[..2] == ids[2..] && ids[0] != ids[1], "{ids:?}");
    }
}

#[test]
fn a_rate_limit_spaces_batches() {
    let events = vec![Event::new(""); 1200];
    let dead_letters = MemoryChannel::new(Limits::default()).into();
    let mut sending = Sending::new(
        "type = null \n maxEventsPerSecond = 1000",
        &events,
        dead_letters,
    );
    let start = Instant::now();
    sending.run().unwrap();
    assert!(sending.left() == 0 && start.elapsed() >= Duration::from_secs(1));
}

fn spool_to_stdout(sandbox: &Sandbox, keys: &str) {
    let config = "a1.sources = r1\na1.channels = c1\na1.sinks = k1\n\
        a1.channels.c1.type = file\na1.channels.c1.dataDirs = data\n\
        a1.channels.c1.minimumRequiredSpace = 1048576\n\
        a1.sources.r1.type = spooldir\na1.sources.r1.spoolDir = in\na1.sources.r1.channels = c1\n\
        a1.sinks.k1.type = stdout\na1.sinks.k1.channel = c1\n";
    sandbox.write("agent.conf", format!("{config}{keys}"));
}

#[test]
fn stdout_gets_the_events_and_nothing_else_and_a_failing_one_loses_none() {
    let sandbox = Sandbox::new(&[]);
    sandbox.write("in/a.log", "one\ntwo \"2\"\n");
    spool_to_stdout(&sandbox, "a1.sinks.k1.format = jsonl");
    let mut command = sandbox.command("/bin/sh", "-c");
    let agent =
        Process::start(command.arg(format!("exec '{PENSTOCK}' agent -f agent.conf > /dev/full")));
    agent.wait_for_log("cannot write to standard output");
    agent.stop(Signal::TERM);

    let output = sandbox
        .command(PENSTOCK, "agent -f agent.conf --until-idle")
        .output()
        .unwrap();
    let lines = r#"{"headers":{},"body":"one"} {"headers":{},"body":"two \"2\""} "#;
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        lines.replace("} ", "}\n")
    );
}

//! A replayed event goes back where it left off.

use std::path::Path;

use penstock::Event;
use penstock::internal::ingest::ORIGIN_HEADER;

use crate::channel::{copy_of, drain, open};
use crate::support::{Sandbox, wait_for};

/// `twice` shows if it runs again, `parse` rejects any time that is not `timeFormat`, and `mask`
/// hides card numbers.
const INTERCEPTORS: &str = r#"
    a1.sources.r1.interceptors = twice parse mask
    a1.sources.r1.interceptors.twice.type = search_replace
    a1.sources.r1.interceptors.twice.searchPattern = "n
    a1.sources.r1.interceptors.twice.replaceString = "nn
    a1.sources.r1.interceptors.parse.type = json
    a1.sources.r1.interceptors.parse.timeField = ts
    a1.sources.r1.interceptors.mask.type = search_replace
    a1.sources.r1.interceptors.mask.searchPattern = [0-9]{16}
    a1.sources.r1.interceptors.mask.replaceString = ****"#;
const CORRECTED: &str = "a1.sources.r1.interceptors.parse.timeFormat = dd/MM/yyyy";
const LINE: &str = r#"{"n":1,"ts":"02/01/2027","card":"4222222222222222"}"#;
const MASKED: &str = "{\"nn\":1,\"ts\":\"02/01/2027\",\"card\":\"****\"}\n";
const AGENT: &str = "-f agent.conf --state-dir state";

/// A source with two channels, each of which has a sink. Later keys override earlier ones.
fn configure(sandbox: &Sandbox, keys: &[&str]) {
    let mut text = String::from(
        "a1.sources = r1\na1.channels = c1 c2\na1.sinks = k1 k2\n\
         a1.sources.r1.type = spooldir\na1.sources.r1.spoolDir = in\na1.sources.r1.channels = c1 c2\n",
    );
    for n in [1, 2] {
        text += &format!(
            "a1.channels.c{n}.type = file\na1.channels.c{n}.dataDirs = data{n}\n\
             a1.sinks.k{n}.type = file_roll\na1.sinks.k{n}.channel = c{n}\n\
             a1.sinks.k{n}.sink.directory = out{n}\n"
        );
    }
    sandbox.write("agent.conf", text + &keys.join("\n"));
}

fn outputs_after_a_run(sandbox: &Sandbox) -> [String; 2] {
    sandbox
        .run(&format!("agent {AGENT} --until-idle"))
        .exited(0);
    ["out1", "out2"].map(|dir| sandbox.output(dir))
}

fn after_setting_aside(keys: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new(&[]);
    sandbox.write("in/a", format!("{LINE}\n"));
    configure(&sandbox, keys);
    assert_eq!(outputs_after_a_run(&sandbox), ["", ""]);
    sandbox
}

#[test]
fn a_dead_letter_goes_through_the_remaining_interceptors_to_all_its_channels() {
    for is_from_earlier_release in [false, true] {
        let sandbox = after_setting_aside(&[INTERCEPTORS]);
        let mut dead = sandbox.path("state/dead-letters");
        if is_from_earlier_release {
            let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/dead-letters");
            dead = sandbox.path("stored");
            std::fs::rename(copy_of(&stored).keep(), &dead).unwrap();
        }
        let replay = |to: &str| sandbox.run(&format!("replay {} {to}", dead.display()));
        replay("--into data1")
            .exited(1)
            .says("left 1 event in place")
            .says("-f CONFIGURATION");
        replay(AGENT).exited(1).says("interceptor parse: ");
        configure(&sandbox, &[INTERCEPTORS, CORRECTED]);
        replay(AGENT).exited(0).says("moved 1 event\n");
        replay(AGENT).exited(0).says("moved 0 events");
        assert_eq!(outputs_after_a_run(&sandbox), [MASKED, MASKED]);
    }
}

#[test]
fn the_interceptor_that_refused_it_can_be_removed_and_a_channel_can_be_in_memory() {
    let sandbox = after_setting_aside(&[INTERCEPTORS]);
    let changes = "a1.sources.r1.interceptors = twice mask\na1.channels.c2.type = memory";
    configure(&sandbox, &[INTERCEPTORS, changes]);
    sandbox
        .run(&format!("replay state/dead-letters {AGENT}"))
        .exited(0);
    assert_eq!(sandbox.output("out2"), MASKED);
    assert_eq!(outputs_after_a_run(&sandbox), [MASKED, MASKED]);
}

#[test]
fn with_no_mask_ahead_it_can_go_straight_into_one_channel() {
    let sandbox = after_setting_aside(&[
        INTERCEPTORS,
        "a1.sources.r1.interceptors = twice mask parse",
    ]);
    sandbox
        .run("replay state/dead-letters --into data2")
        .exited(0);
    sandbox.run("dump data2").never_says("penstock.");
    assert_eq!(outputs_after_a_run(&sandbox), ["", MASKED]);
}

#[test]
fn an_unrouted_event_goes_through_the_selector_alone() {
    let selector =
        "a1.sources.r1.selector.type = multiplexing\na1.sources.r1.selector.mapping.x = c1";
    let sandbox = after_setting_aside(&[INTERCEPTORS, CORRECTED, selector]);
    let replay = || sandbox.run(&format!("replay state/unrouted {AGENT}"));
    replay().exited(1).says("no mapping");
    configure(
        &sandbox,
        &[
            INTERCEPTORS,
            CORRECTED,
            selector,
            "a1.sources.r1.selector.default = c2",
        ],
    );
    replay().exited(0);
    assert_eq!(outputs_after_a_run(&sandbox), ["", MASKED]);
}

fn with_letters(letters: impl IntoIterator<Item = (u64, &'static str)>, keys: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new(&["in"]);
    configure(&sandbox, keys);
    let dead = open(&sandbox.path("dead"));
    for letters in Vec::from_iter(letters).chunks(10_000) {
        let mut put = dead.put().unwrap();
        for (number, origin) in letters {
            let letter = Event::new(number.to_string()).with_header(ORIGIN_HEADER, origin);
            put.put(&letter).unwrap();
        }
        put.commit().unwrap();
    }
    sandbox
}

#[test]
fn a_sinks_dead_letter_goes_to_that_sinks_channel_only() {
    let sandbox = with_letters([(1, "sink k2"), (2, "sink gone"), (3, "sink k1")], &[]);
    let replayed = sandbox.run(&format!("replay dead {AGENT}")).exited(1);
    replayed
        .says("moved 2 events")
        .says("does not have sink gone");
    assert_eq!(outputs_after_a_run(&sandbox), ["3\n", "1\n"]);
    assert_eq!(drain(&open(&sandbox.path("dead"))), [2]);
}

#[test]
fn a_replay_into_two_channels_that_was_killed_repeats_nothing() {
    let random =
        "a1.sources.r1.selector.type = load_balancing\na1.sources.r1.selector.policy = random";
    for (keys, copies) in [("", 2), (random, 1)] {
        let sandbox = with_letters((0..25_000).map(|n| (n, "source r1")), &[keys]);
        let replay = sandbox.start(&format!("replay dead {AGENT}"));
        wait_for("a first batch", || {
            !sandbox.run("dump data1 --count 1").stdout.is_empty()
        });
        drop(replay);
        sandbox.run(&format!("replay dead {AGENT}")).exited(0);
        let mut all = ["data1", "data2", "dead"]
            .map(|it| drain(&open(&sandbox.path(it))))
            .concat();
        all.sort_unstable();
        assert!(
            all.into_iter()
                .eq((0..25_000).flat_map(|n| vec![n; copies]))
        );
    }
}

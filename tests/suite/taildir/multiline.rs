//! An event of several lines, with a rotation between two of them.

use std::fs;

use rustix::process::Signal;

use super::rotation::{compress, copy};
use super::tail;
use crate::source_rig::{Rig, pipeline};
use crate::support::{Sandbox, wait_for};

const KEYS: &str = "multiline.pattern = ^[0-9]\nmultiline.timeout = 600000";
const BEFORE: &str = "1 started\n2 failed\n\tat a\n";
const AFTER: &str = "\tat b\n3 retried\n4 unfinished\n";

#[test]
fn a_stack_trace_that_a_rotation_splits_is_one_event() {
    let rename: fn(&Rig) = |rig| rig.rename("app.log", "app.log.1");
    let pack = |rig: &Rig| compress(rig, "app.log");
    for rotate in [rename, pack, |rig| copy(rig, "app.log.1")] {
        for is_stopped in [false, true] {
            let mut rig = tail("app.log", KEYS);
            rig.write("app.log", BEFORE);
            rig.run_until(|rig, _| rig.events.len() == 1);
            if is_stopped {
                rig.stop();
            }
            rotate(&rig);
            rig.write("app.log", AFTER);
            rig.run_until(|rig, _| rig.events.len() >= 3);
            rig.kill();
            rig.append("app.log", "5 unfinished\n");
            rig.run_until(|rig, _| rig.events.len() >= 4);
            assert_eq!(
                rig.bodies(),
                [
                    "1 started",
                    "2 failed\n\tat a\n\tat b",
                    "3 retried",
                    "4 unfinished"
                ]
            );
        }
    }
}

#[test]
fn it_is_one_event_in_each_of_two_channels_when_a_kill_finds_only_one_with_it() {
    let sandbox = Sandbox::new(&["out"]);
    let second = "a.channels = c d\na.sources.r.channels = c d\na.channels.d.type = memory\n\
        a.sinks = k j\na.sinks.j.type = file_roll\na.sinks.j.channel = d\n\
        a.sinks.j.sink.directory = out2\n";
    // Each event becomes one line of the output.
    let keys = format!(
        "type = taildir\npaths = in/app.log\n{KEYS}\ninterceptors = i\n\
         interceptors.i.type = search_replace\ninterceptors.i.searchPattern = \\\\n\\\\t\n\
         interceptors.i.replaceString = |"
    );
    sandbox.write("agent.conf", pipeline(&keys) + second);
    // While this is a file, the memory channel keeps its events, and loses them in the kill.
    sandbox.write("out2", "");
    sandbox.write("in/app.log", BEFORE);
    let agent = sandbox.start("agent -f agent.conf");
    wait_for("the first event", || !sandbox.output("out").is_empty());
    fs::rename(sandbox.path("in/app.log"), sandbox.path("in/app.log.1")).unwrap();
    sandbox.write("in/app.log", AFTER);
    wait_for("the third event", || sandbox.output("out").contains('3'));
    agent.stop(Signal::KILL);

    fs::remove_file(sandbox.path("out2")).unwrap();
    let agent = sandbox.start("agent -f agent.conf");
    wait_for("the second sink", || sandbox.output("out2").contains('3'));
    agent.stop(Signal::TERM).exited(0);
    let expected = "1 started\n2 failed|at a|at b\n3 retried\n";
    assert_eq!(["out", "out2"].map(|it| sandbox.output(it)), [expected; 2]);
}

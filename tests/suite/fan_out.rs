//! One source, two channels, and one of them full.

use rustix::process::Signal;

use crate::support::{Sandbox, wait_for};

const CONFIG: &str = "
a1.sources = r1
a1.channels = flowing stuck
a1.sinks = k1
a1.sources.r1.type = spooldir
a1.sources.r1.spoolDir = in
a1.sources.r1.batchSize = 10
a1.sources.r1.channels = flowing stuck
a1.channels.flowing.type = file
a1.channels.flowing.minimumRequiredSpace = 1048576
a1.channels.stuck.type = file
a1.channels.stuck.minimumRequiredSpace = 1048576
a1.channels.stuck.dataDirs = stuck
a1.channels.stuck.capacity = 50
a1.channels.stuck.transactionCapacity = 50
a1.channels.stuck.keep-alive = 0
a1.sinks.k1.type = file_roll
a1.sinks.k1.channel = flowing
a1.sinks.k1.sink.directory = out
";

fn lines(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|n| format!("{n}\n")).collect()
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new(&["out"]);
    sandbox.write("in/a.log", lines(0..120));
    sandbox
}

#[test]
fn a_full_optional_channel_misses_counted_events_while_the_other_flows() {
    let sandbox = sandbox();
    let outcome =
        sandbox.run_until_idle(format!("{CONFIG}a1.sources.r1.selector.optional = stuck"));
    outcome.says("70 missed by optional channels");
    assert_eq!(sandbox.output("out"), lines(0..120));
    assert_eq!(sandbox.run("take stuck").stdout, lines(0..50));
}

#[test]
fn a_full_required_channel_holds_the_source_and_the_other_gains_no_copies() {
    let sandbox = sandbox();
    sandbox.write("agent.conf", CONFIG);
    let mut first = 0;
    while first < 120 {
        let agent = sandbox.start("agent -f agent.conf");
        let fits = (first + 50).min(120);
        wait_for("what fits", || {
            sandbox.output("out").len() >= lines(0..fits).len()
        });
        assert_eq!(sandbox.output("out"), lines(0..fits));
        agent.stop(Signal::TERM).exited(0);
        // The stop lets in the one batch that was waiting.
        let taken = sandbox.run("take stuck").stdout;
        let end = first + taken.lines().count() as u32;
        assert!(end <= fits + 10 && taken == lines(first..end));
        first = end;
    }
    sandbox.run_until_idle(CONFIG);
    assert_eq!(sandbox.output("out"), lines(0..120));
}

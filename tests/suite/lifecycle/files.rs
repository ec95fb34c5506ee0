//! Noticing that a configuration file has changed, and that it is whole.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::time::Duration;

use super::rig::*;
use crate::config::PIPELINE;
use crate::support::Sandbox;

const RESTARTED: &str = "reloaded: restarted sink k1";

fn to(dir: &str) -> String {
    PIPELINE.replace("= out", &format!("= {dir}"))
}

fn started(text: &str, options: &'static str) -> Live {
    let sandbox = Sandbox::new(&["in"]);
    sandbox.write("agent.conf", text);
    Live::run(sandbox, options)
}

#[test]
fn a_file_is_reloaded_whether_it_is_overwritten_or_replaced() {
    let live = started(PIPELINE, "-f agent.conf");
    live.after(|| live.write("agent.conf", to("one")), RESTARTED);
    live.after(|| live.save("agent.conf", &to("two")), RESTARTED);
    live.after(
        || fs::remove_file(live.path("agent.conf")).unwrap(),
        "is missing",
    );
    live.after(|| live.write("agent.conf", to("six")), RESTARTED);
    live.save("in/a.log", "line\n");
    live.expect_output("six", "line\n");
}

#[test]
fn a_swapped_link_and_each_of_several_files_count() {
    // A mounted ConfigMap: the file is a link through a link to a directory.
    let sandbox = Sandbox::new(&["in"]);
    sandbox.write("map/..1/agent.conf", PIPELINE);
    sandbox.write("map/..2/agent.conf", to("two"));
    symlink("..1", sandbox.path("map/..data")).unwrap();
    symlink("..2", sandbox.path("map/..data_tmp")).unwrap();
    symlink("..data/agent.conf", sandbox.path("map/agent.conf")).unwrap();
    sandbox.write("site.conf", "");
    let live = Live::run(sandbox, "-f map/agent.conf -f site.conf");
    let swap = || fs::rename(live.path("map/..data_tmp"), live.path("map/..data")).unwrap();
    live.after(swap, RESTARTED);
    live.after(
        || live.save("site.conf", "a1.sinks.k1.sink.directory = site\n"),
        RESTARTED,
    );
    live.after(|| live.write("site.conf", ""), "looks half-written");
    live.save("in/a.log", "line\n");
    live.expect_output("site", "line\n");
}

#[test]
fn no_reload_conf_leaves_it_to_a_hangup() {
    let live = started(PIPELINE, "-f agent.conf --no-reload-conf");
    live.save("agent.conf", &to("two"));
    std::thread::sleep(Duration::from_millis(1500));
    live.hang_up(RESTARTED);
    assert_eq!(live.verdicts().len(), 1);
}

#[test]
fn a_file_is_not_read_while_its_writer_has_it_open() {
    let live = started(PIPELINE, "-f agent.conf --no-reload-conf");
    let mut file = File::create(live.path("agent.conf")).unwrap();
    file.write_all(to("half").as_bytes()).unwrap();
    live.hang_up("is still being written");
    file.write_all(b"a1.sinks.k1.sink.directory = whole\n")
        .unwrap();
    live.after(|| drop(file), RESTARTED);
    live.save("in/a.log", "line\n");
    live.expect_output("whole", "line\n");
}

#[test]
fn no_part_of_a_file_is_taken_for_the_whole() {
    let tail = "a1.sinks.k1.sink.rollInterval = 600\na1.channels.c1.capacity = 50000\n";
    let live = started(
        &format!("{PIPELINE}{tail}"),
        "-f agent.conf --no-reload-conf",
    );
    // The running version and another, cut near the end where they still parse, and empty.
    for whole in [PIPELINE.to_owned() + tail, to("new") + tail] {
        for len in (whole.len() - tail.len() - 3..whole.len() - 1)
            .step_by(2)
            .chain([whole.len() - 2, 40, 0])
        {
            live.save("agent.conf", &whole[..len]);
            live.hang_up("not reloaded");
        }
    }
    live.save("in/a.log", "line\n");
    live.expect_output("out", "line\n");
}

#[test]
fn edits_at_the_end_of_a_file_are_not_taken_for_cuts() {
    let with = |tail: &str| format!("{PIPELINE}{tail}");
    let live = started(
        &with("a1.sinks.k1.sink.rollInterval = 600\n"),
        "-f agent.conf --no-reload-conf",
    );
    for tail in [
        "a1.sinks.k1.sink.rollInterval = 60\n",
        "a1.sinks.k1.sink.rollSize = 9000\n",
        "#a1.sinks.k1.sink.rollSize = 9000\n",
        "a1.sinks.k1.sink.rollInterval = 5",
        "a1.sinks.k1.sink.rollInterval = 6\r\n",
    ] {
        live.save("agent.conf", &with(tail));
        live.hang_up(RESTARTED);
    }
    // Deleting the last line is a cut, so it must be confirmed.
    live.save("agent.conf", PIPELINE);
    live.hang_up("send SIGHUP again");
    live.hang_up(RESTARTED);
}

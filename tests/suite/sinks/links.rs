//! Symbolic links in an output directory.
#![cfg(feature = "hdfs")]

use std::fs;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};

use penstock::Event;

use crate::channel::open;
use crate::support::{Process, Sandbox};

/// Starts an agent with one event for `out/link/sub`, where `link` leads to `target`.
pub fn through_link(sandbox: &Sandbox, owner: Option<u32>, is_hdfs: bool) -> Process {
    fs::set_permissions(sandbox.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    symlink("../target", sandbox.path("out/link")).unwrap();
    lchown(sandbox.path("out/link"), owner, None).unwrap();
    let mut put = open(&sandbox.path("data")).put().unwrap();
    put.put(Event::new("text").with_header("to", "link/sub"))
        .unwrap();
    put.commit().unwrap();
    let out = sandbox.path("out").display().to_string();
    let sink = match is_hdfs {
        true => format!(
            "type = hdfs\na1.sinks.k1.hdfs.fileType = DataStream\na1.sinks.k1.hdfs.path = file://{out}/%{{to}}"
        ),
        false => format!("type = file_roll\na1.sinks.k1.sink.directory = {out}/link/sub"),
    };
    let channel = "a1.channels = c1\na1.channels.c1.type = file\na1.channels.c1.dataDirs = data";
    let text = format!("{channel}\na1.sinks = k1\na1.sinks.k1.channel = c1\na1.sinks.k1.{sink}");
    sandbox.write("agent.conf", text);
    sandbox.start("agent -f agent.conf --until-idle")
}

#[test]
fn a_link_of_the_agents_user_is_followed() {
    for is_hdfs in [false, true] {
        let sandbox = Sandbox::new(&["out", "target"]);
        through_link(&sandbox, None, is_hdfs).wait().exited(0);
        assert_eq!(sandbox.output("target/sub"), "text\n");
    }
}

#[test]
fn a_header_that_names_a_broken_link_holds_up_no_other_event() {
    let sandbox = Sandbox::new(&["out"]);
    symlink("missing", sandbox.path("out/dangling")).unwrap();
    symlink("loop", sandbox.path("out/loop")).unwrap();
    let mut put = open(&sandbox.path("data")).put().unwrap();
    for to in ["dangling", "dangling/a", "loop", "loop/a", "good"] {
        put.put(Event::new(to).with_header("to", to)).unwrap();
    }
    put.commit().unwrap();
    let text = format!(
        "a1.channels = c1\na1.channels.c1.type = file\na1.channels.c1.dataDirs = data\n\
         a1.sinks = k1\na1.sinks.k1.channel = c1\na1.sinks.k1.type = hdfs\n\
         a1.sinks.k1.hdfs.fileType = DataStream\na1.sinks.k1.hdfs.path = file://{}/%{{to}}",
        sandbox.path("out").display()
    );
    let outcome = sandbox.run_until_idle(text);
    outcome.says("dead letters: 4").says("leads nowhere");
    assert_eq!(sandbox.output("out/good"), "good\n");
}

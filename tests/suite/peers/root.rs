//! Root among the files of an agent that runs as another user.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;

use crate::config::PIPELINE;
use crate::source_rig::{gzip, pipeline};
use crate::support::{PENSTOCK, Process, Sandbox};

const USER: u32 = 65534;

fn owned_by_user(dirs: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new(dirs);
    // The user may be unable to reach the build directory.
    fs::copy(PENSTOCK, sandbox.path("penstock")).unwrap();
    for dir in dirs.iter().chain(&[""]) {
        chown(sandbox.path(dir), Some(USER), None).unwrap();
    }
    sandbox
}

#[test]
#[ignore = "needs root"]
fn one_run_as_root_does_not_break_the_next_start_of_the_user() {
    let sandbox = owned_by_user(&["in", "home"]);
    sandbox.write("agent.conf", PIPELINE);
    sandbox.write("memory.conf", PIPELINE.replace("= file\n", "= memory\n"));
    for line in ["one\n", "two\n"] {
        let input = format!("in/{}.log", line.trim_end());
        sandbox.write(&input, line);
        fs::set_permissions(sandbox.path(input), fs::Permissions::from_mode(0o644)).unwrap();
        let args = "agent -f agent.conf --until-idle --state-dir state";
        let mut as_user = sandbox.command(sandbox.path("penstock"), args);
        Process::start(as_user.uid(USER).gid(USER)).wait().exited(0);
        // On the user's state, on the user's channel, and in the user's home.
        for args in [
            "memory.conf --state-dir state",
            "agent.conf --state-dir own",
            "memory.conf",
        ] {
            let refused = sandbox.run(&format!("agent --until-idle -f {args}"));
            refused.exited(1).says("belongs to user 65534");
        }
    }
    assert_eq!(sandbox.output("out"), "one\ntwo\n");
}

#[test]
#[ignore = "needs root"]
fn a_log_is_finished_from_an_archive_once_the_user_may_read_that() {
    let sandbox = owned_by_user(&["home", "out"]);
    sandbox.write("agent.conf", pipeline("type = taildir\npaths = in/app.log"));
    let run = || {
        let mut agent =
            sandbox.command(sandbox.path("penstock"), "agent -f agent.conf --until-idle");
        Process::start(agent.uid(USER).gid(USER)).wait()
    };
    let allow = |mode| {
        let permissions = fs::Permissions::from_mode(mode);
        fs::set_permissions(sandbox.path("in/app.log.1.gz"), permissions).unwrap();
    };
    sandbox.write("in/app.log", "one\n");
    run().exited(0);
    sandbox.write("in/app.log.1.gz", gzip("one\ntwo\n"));
    fs::remove_file(sandbox.path("in/app.log")).unwrap();
    allow(0o600);
    run()
        .says("app.log.1.gz\" cannot be read")
        .never_says("is lost");
    allow(0o644);
    run().exited(0);
    assert_eq!(sandbox.output("out"), "one\ntwo\n");
}

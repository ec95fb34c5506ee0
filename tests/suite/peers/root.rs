//! Root among the files of an agent that runs as another user.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;

use crate::config::PIPELINE;
use crate::support::{PENSTOCK, Process, Sandbox};

#[test]
#[ignore = "needs root"]
fn one_run_as_root_does_not_break_the_next_start_of_the_user() {
    const USER: u32 = 65534;
    let sandbox = Sandbox::new(&["in", "home"]);
    // The user may be unable to reach the build directory.
    fs::copy(PENSTOCK, sandbox.path("penstock")).unwrap();
    for dir in ["", "in", "home"] {
        chown(sandbox.path(dir), Some(USER), None).unwrap();
    }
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

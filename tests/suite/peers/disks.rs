//! The real binary on real file systems that lose power or fill up.

use std::fs;

use rustix::process::Signal;

use super::volume::{FILE_SYSTEMS, Volume};
use crate::channel::segments;
use crate::support::four_way::{FourWay, crashes};
use crate::support::{Sandbox, wait_for};

#[test]
#[ignore = "needs root and xfsprogs"]
fn a_power_cut_loses_what_was_not_synced() {
    for file_system in FILE_SYSTEMS {
        let sandbox = Sandbox::new(&[]);
        let volume = Volume::new(&sandbox, file_system);
        sandbox.write("disk/unsynced", "text");
        volume.cut_power(|| {});
        assert_ne!(
            fs::read(sandbox.path("disk/unsynced")).unwrap_or_default(),
            b"text"
        );
    }
}

#[test]
#[ignore = "needs root and xfsprogs"]
fn the_four_way_pipeline_delivers_each_line_once_through_power_cuts() {
    cut_power_often(|sandbox| FourWay::new(sandbox));
}

#[test]
#[ignore = "needs root and xfsprogs"]
fn four_readers_of_one_channel_each_deliver_each_line_once_through_power_cuts() {
    cut_power_often(|sandbox| FourWay::with_readers(sandbox));
}

fn cut_power_often(set_up: fn(&Sandbox) -> FourWay<'_>) {
    for file_system in FILE_SYSTEMS {
        let sandbox = Sandbox::new(&[]);
        // The image is sparse, and a long run fills a lot of it.
        let volume = Volume::with_size(&sandbox, file_system, 16 << 30);
        let mut pipeline = set_up(&sandbox);
        let mut cuts_in_mid_flow = 0;
        while cuts_in_mid_flow < crashes(25) {
            let agent = pipeline.start_and_let_run();
            volume.cut_power(|| drop(agent));
            cuts_in_mid_flow += usize::from(pipeline.is_behind());
        }
        pipeline.finish();
    }
}

const SOURCE: &str = "
a1.sources = r1
a1.sources.r1.type = spooldir
a1.sources.r1.spoolDir = in
a1.sources.r1.channels = c1
a1.channels = c1
a1.channels.c1.type = file
a1.channels.c1.dataDirs = disk/data
a1.channels.c1.checkpointDir = disk/checkpoint
a1.channels.c1.minimumRequiredSpace = 1048576
";

const SINK: &str = "
a1.sinks = k1
a1.sinks.k1.type = file_roll
a1.sinks.k1.channel = c1
a1.sinks.k1.sink.directory = out
";

#[test]
#[ignore = "needs root and xfsprogs"]
fn a_channel_with_no_free_block_drains_and_takes_puts_again_without_another_restart() {
    for file_system in FILE_SYSTEMS {
        let sandbox = Sandbox::new(&["in", "out"]);
        let volume = Volume::new(&sandbox, file_system);
        let lines = |numbers: std::ops::Range<u32>| {
            numbers.map(|n| format!("{n:<199}\n")).collect::<String>()
        };
        sandbox.write("in/1.log", lines(0..50_000));
        sandbox.run_until_idle(SOURCE);
        sandbox.write("in/2.log", lines(50_000..150_000));
        for _ in 0..3 {
            volume.fill();
            let agent = sandbox.start("agent -f agent.conf");
            agent.wait_for_log("puts are refused");
            volume.cut_power(|| drop(agent));
        }

        volume.fill();
        sandbox.write("agent.conf", format!("{SOURCE}{SINK}"));
        let agent = sandbox.start("agent -f agent.conf");
        let expected = lines(0..150_000);
        wait_for("all lines", || {
            sandbox.output_bytes("out").len() >= expected.len()
        });
        wait_for("the space to come back", || {
            let files = segments(&sandbox.path("disk/data"))
                .into_iter()
                .flat_map(fs::metadata);
            files.map(|file| file.len()).sum::<u64>() <= 1 << 20
        });
        agent.stop(Signal::TERM).exited(0);
        assert!(sandbox.output("out") == expected, "{file_system}");
    }
}

#[test]
#[cfg(feature = "hdfs")]
#[ignore = "needs root"]
fn another_users_link_in_an_output_directory_leads_only_where_that_user_can_write() {
    use std::os::unix::fs::{MetadataExt, chown};
    const OTHER_USER: u32 = 65534;
    for is_hdfs in [false, true] {
        let sandbox = Sandbox::new(&["out", "target"]);
        let agent = crate::sinks::links::through_link(&sandbox, Some(OTHER_USER), is_hdfs);
        agent.wait_for_log("the link \"link\" belongs to user 65534");
        assert!(sandbox.list("target").is_empty());

        chown(sandbox.path("target"), Some(OTHER_USER), None).unwrap();
        agent.wait().exited(0);
        assert_eq!(sandbox.output("target/sub"), "text\n");
        let made = sandbox.path("target/sub").metadata().unwrap();
        assert_eq!(made.uid(), OTHER_USER);
    }
}

//! The `spooldir` source.

use crate::source_rig::{Rig, numbered, text};

fn spool(keys: &str) -> Rig {
    Rig::new(&format!(
        "type = spooldir\nspoolDir = @/in\npollDelay = 5\nsettleTime = 1\n{keys}"
    ))
}

#[test]
fn files_are_read_once_across_restarts_and_then_renamed_and_forgotten() {
    let mut rig = spool("");
    let lines = numbered("a line of some length, number", 0..30_000);
    rig.write("a.log", text(&lines));
    rig.write("b.log", "first\r\nlast");
    rig.poll().unwrap();
    rig.kill();
    assert!((1..lines.len()).contains(&rig.events.len()));
    rig.expect(30_002);
    rig.stop();
    assert_eq!(rig.bodies()[..30_000], lines);
    assert_eq!(rig.bodies()[30_000..], ["first", "last"]);
    assert_eq!(rig.names(), ["a.log.COMPLETED", "b.log.COMPLETED"]);
    assert_eq!((rig.count("files completed"), rig.cursors()), (2, 0));
}

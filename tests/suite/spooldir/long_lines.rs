//! The limit on lines, through the real agent where interceptors matter.

use crate::source_rig::{pipeline, text};
use crate::spooldir::spool;
use crate::support::Sandbox;

#[test]
fn lines_are_cut_with_a_warning_unless_an_interceptor_parses_them() {
    let record = format!("{{\"text\":\"{}\"}}\n", "x".repeat(5000));
    let json = "interceptors = t, j # note\ninterceptors.t.type = timestamp\n\
                interceptors.j.type = JSON\ninterceptors.j.onInvalid = keep";
    let lua = "interceptors = l\ninterceptors.l.type = lua\n\
               interceptors.l.script = function intercept(event) return event end";
    let mut cases = vec![
        (String::new(), 3, Some("deserializer.maxLineLength = 2048")),
        (json.into(), 1, None),
        (
            format!("{json}\ndeserializer.maxLineLength = 4000"),
            2,
            Some("deserializer.maxLineLength = 4000"),
        ),
        (
            format!("{json}\nbufferMaxLineLength = 1000"),
            6,
            Some("bufferMaxLineLength = 1000"),
        ),
    ];
    cases.extend(cfg!(feature = "lua").then(|| (lua.into(), 1, None)));
    for (keys, pieces, warning) in cases {
        let sandbox = Sandbox::new(&["in", "out"]);
        sandbox.write("in/long.json", record.repeat(2));
        let source = format!("type = spooldir\nspoolDir = in\n{keys}");
        let outcome = sandbox.run_until_idle(pipeline(&source));
        match warning {
            Some(key) => outcome.says(&format!("long.json\" has more than {key}")),
            None => outcome.never_says("is cut"),
        };
        let output = sandbox.output("out");
        assert_eq!(output.lines().count(), 2 * pieces, "{keys}");
        assert_eq!(output.replace('\n', ""), record.trim().repeat(2));
    }
}

#[test]
fn another_limit_goes_on_in_a_half_read_file_where_the_last_one_stopped() {
    let lines: Vec<_> = (0..500).map(|n| format!("{n:030}")).collect();
    let mut rig = spool("batchSize = 1");
    rig.write("a.log", text(&lines).replace('\n', "\r\n"));
    let config = rig.config.clone();
    for limit in [7, 30, 3, 1000, 10] {
        rig.config = format!("{config}\ndeserializer.maxLineLength = {limit}");
        rig.poll().unwrap();
        rig.kill();
    }
    assert!((100..500).contains(&rig.events.len()));
    rig.settle();
    assert_eq!(rig.bodies().concat(), lines.concat());
    assert!(rig.bodies().iter().all(|body| !body.is_empty()));
}

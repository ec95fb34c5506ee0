//! `penstock check` and `penstock components`.

use crate::config::PIPELINE;
use crate::support::{Outcome, Sandbox};

/// Checks the pipeline with some lines added.
fn check(more: &str) -> Outcome {
    let sandbox = Sandbox::new(&["in", "out"]);
    sandbox.write("a.conf", format!("{PIPELINE}{more}"));
    sandbox.run("check -f a.conf")
}

#[test]
fn a_sound_configuration_has_no_warnings() {
    check("")
        .exited(0)
        .says("0 errors, 0 warnings")
        .says("source r1 (spooldir)\n    -> channel c1");
}

#[test]
fn every_problem_is_reported_at_once_with_its_line_and_a_remedy() {
    let first = PIPELINE.lines().count() + 1;
    let outcome = check(
        "a1.channels.c1.maxFileSize = 1g\n\
         a1.sources.r1.batchSize = ten\n\
         a1.sinks.k1.sink.serializer = txt\n\
         a1.sinks.k1.sink.rolInterval = 5\n\
         a1.sources.r1.interceptors = i1 i2\n\
         a1.sources.r1.interceptors.i1.type = regex_filter\n\
         a1.sources.r1.interceptors.i1.regex = (\n",
    );
    outcome
        .exited(1)
        .says(&format!("a.conf:{first}: error: the value is not valid\n    a1.channels.c1.maxFileSize = 1g\n    remedy: write a whole"))
        .says("a1.sources.r1.batchSize = ten")
        .says("did you mean `text`?")
        .says("did you mean `sink.rollInterval`?")
        .says("a1.sources.r1.interceptors.i1.regex = (")
        .says("a1.sources.r1.interceptors.i2.type")
        .says("5 errors, 3 warnings\n");
}

#[test]
fn mistakes_in_the_wiring_are_errors() {
    for (lines, message) in [
        ("a1.sources.r1.channels = c1 cl", "did you mean `c1`?"),
        (
            "a1.sinks.k1.type = \"file_roll\"",
            "did you mean `file_roll`?",
        ),
        ("a1.sinks.k1.channel = c1.", "did you mean `c1`?"),
        ("a1.sinks.k1.channel = ｃ１", "`ｃ１` is not listed"),
        ("a1.sinks.k1.channel = c1 c2", "a single name"),
        ("a1.sinks.k1.channel =", "a required key has no value"),
        ("a1.sinks = k1 k2", "a1.sinks.k2.type"),
        ("a1.channels.c1.type = menory", "did you mean `memory`?"),
        ("a1.channels.c1.encryption.key = k", "cannot honour"),
        (
            "a1.channels.c1.encyption.keyFile = k",
            "write `encryption.keyFile`",
        ),
        (
            "a1.sinkgroups = g\na1.sinkgroups.g.sinks = k1 k9",
            "`k9` is not listed in `a1.sinks`",
        ),
        (
            "a1.sinkgroups = g h\na1.sinkgroups.g.sinks = k1\na1.sinkgroups.h.sinks = k1",
            "is also in the group `g`",
        ),
        ("a1.sources =\na1.sinks =", "no source and no sink"),
        (
            "a1.channels = c1 c2\na1.sources.r1.channels = c1 c2\na1.channels.c2.type = file\na1.channels.c2.dataDirs = ./in/../data/",
            "the channel `c1` uses this directory too",
        ),
    ] {
        check(lines).exited(1).says(message);
    }
}

#[test]
fn what_flume_ignores_or_drops_is_a_warning() {
    for (lines, message) in [
        (
            "a1.sinks.k2.type = logger",
            "`k2` is not listed in `a1.sinks`",
        ),
        ("a1.source.r1.batchSize = 5", "did you mean `a1.sources`?"),
        ("al.sinks.k1.channel = c1", "did you mean the agent `a1`?"),
        (
            "a1.sources.r1.spoolDir = elsewhere",
            "there is no directory",
        ),
        ("a1.channels.c1.transactionCapacity = 7", "so they hold 7"),
        ("a1.channels.c1.capacity = 500", "above the capacity"),
        (
            "a1.sources.r1.fileHeaderKey = \"file\"",
            "the quotes are part of this value",
        ),
        ("a1.sources.r1.fileHeader = yes", "means false"),
        ("a1.sinks =", "no sink takes from this channel"),
        (
            "a1.channels = c1 c2\na1.channels.c2.type = memory",
            "no source or sink uses this channel",
        ),
    ] {
        check(lines).exited(0).says(message);
    }
}

#[test]
fn java_classes_and_missing_components_are_named() {
    check(
        "a1.sources.r1.interceptors = i1\n\
         a1.sources.r1.interceptors.i1.type = com.example.EventTimeInterceptor$Builder\n\
         a1.sources.r1.interceptors.i1.field = ts\n\
         a1.sinks.k1.type = org.apache.flume.sink.hbase.HBaseSink\n\
         a1.sinks.k1.serializer = com.example.RowSerializer\n",
    )
    .exited(1)
    .says("`com.example.EventTimeInterceptor$Builder` cannot be run")
    .says("use the `json` interceptor")
    .says("HBaseSink` is not supported")
    .says("`com.example.RowSerializer` cannot be run")
    .never_says("unknown key");
}

#[test]
fn check_runs_nothing_and_writes_nothing() {
    let sandbox = Sandbox::new(&[]);
    sandbox.write("conf/flume-env.sh", "touch sourced\nexport SIZE=10\n");
    let more = "a1.configfilters = f\na1.configfilters.f.type = external\na1.configfilters.f.command = touch\n\
                a1.sources.r1.batchSize = ${f['ran']}\na1.sinks.k1.sink.batchSize = ${env:SIZE}\n";
    sandbox.write("conf/a.conf", format!("{PIPELINE}{more}"));
    for command in ["check", "agent --dryrun"] {
        let outcome = sandbox
            .run(&format!("{command} --conf conf -f conf/a.conf"))
            .exited(0);
        outcome
            .says("it comes from a command")
            .says("it comes from flume-env.sh");
        assert_eq!(sandbox.list(""), ["conf"]);
    }
}

#[test]
fn files_that_hold_no_configuration_get_a_clear_error() {
    let sandbox = Sandbox::new(&["dir"]);
    sandbox.write("empty", "");
    sandbox.write("utf16", b"\xff\xfea\x001\x00");
    sandbox.write("huge", vec![b'#'; 17 << 20]);
    for (file, message) in [
        ("missing", "No such file"),
        ("dir", "Is a directory"),
        ("empty", "defines no agent"),
        ("utf16", "UTF-16"),
        ("huge", "larger than 16 MiB"),
    ] {
        sandbox
            .run(&format!("check -f {file}"))
            .exited(1)
            .says(message);
        sandbox
            .run(&format!("agent -f {file}"))
            .exited(1)
            .says(message);
    }
}

#[test]
fn the_topology_is_drawn_in_mermaid_with_text_kept_as_text() {
    let sandbox = Sandbox::new(&[]);
    let more = "a1.sources.r1.selector.type = multiplexing\na1.sources.r1.selector.mapping.\"<b>\\u001bx = c1\n";
    sandbox.write("a.conf", format!("{PIPELINE}{more}"));
    let chart = sandbox
        .run("check -f a.conf --format mermaid")
        .exited(0)
        .never_says("\x1b")
        .stdout;
    assert!(
        chart.starts_with("flowchart LR\n") && chart.ends_with("  end\n"),
        "{chart}"
    );
    assert!(
        chart.contains("a0n0 -->|\"#34;#60;b#62;#92;u#123;1b#125;x\"| a0n1\n    a0n1 --> a0n2"),
        "{chart}"
    );
    sandbox.run("check -f a.conf").never_says("\x1b");
}

#[test]
fn components_are_listed_and_found_by_any_name() {
    let sandbox = Sandbox::new(&[]);
    sandbox
        .run("components")
        .exited(0)
        .says("spooldir")
        .says("file_roll")
        .says("regex_extractor");
    for name in [
        "FILE",
        "org.apache.flume.channel.file.FileChannel",
        "channel",
    ] {
        sandbox
            .run(&format!("components {name}"))
            .exited(0)
            .says("capacity (number; default 1000000)");
    }
    sandbox
        .run("components spoldir")
        .exited(1)
        .says("did you mean `spooldir`?");
}

#[cfg(all(feature = "lua", feature = "net"))]
#[test]
fn the_component_reference_is_current() {
    let page = Sandbox::new(&[])
        .run("components --markdown")
        .exited(0)
        .stdout;
    let is_current = page == include_str!("../../docs/components.md");
    assert!(
        is_current,
        "run `cargo run -- components --markdown > docs/components.md`"
    );
}

#[test]
fn components_that_would_fight_over_a_spool_directory_are_found() {
    let second = "a1.sources = r1 r2\na1.sources.r2.type = spooldir\na1.sources.r2.channels = c1\n";
    let recursive = "a1.sources.r1.recursiveDirectorySearch = true\n";
    let shared = "the source `r1` reads these files too";
    let looped = "the source `r1` would read these files back";
    for (lines, code, problem) in [
        (
            format!("{second}a1.sources.r2.spoolDir = ./out/../in/"),
            1,
            Some(shared),
        ),
        (
            format!("{second}{recursive}a1.sources.r2.spoolDir = in/sub"),
            1,
            Some(shared),
        ),
        (
            format!("{second}a1.sources.r2.spoolDir = in\na1.sources.r2.includePattern = x.*"),
            0,
            Some(shared),
        ),
        (format!("{second}a1.sources.r2.spoolDir = in/sub"), 0, None),
        ("a1.sinks.k1.sink.directory = in".into(), 1, Some(looped)),
        (
            format!("{recursive}a1.sinks.k1.sink.directory = in/sub"),
            1,
            Some(looped),
        ),
        (
            format!("{recursive}a1.sinks.k1.sink.directory = in/.sub"),
            0,
            None,
        ),
        (
            "a1.sinks.k1.sink.directory = in\na1.sources.r1.includePattern = .*log".into(),
            0,
            Some("may read these files"),
        ),
    ] {
        let outcome = check(&lines).exited(code);
        match problem {
            Some(problem) => outcome.says(problem),
            None => outcome.never_says("these files"),
        };
    }
}

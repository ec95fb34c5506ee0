//! Configurations and command lines as people have them, run by the real agent.

use std::os::unix::fs::symlink;

use crate::support::{PENSTOCK, Process, Sandbox};

/// From the directory `in`, through a file channel, to the directory `out`.
pub const PIPELINE: &str = "\
a1.sources = r1
a1.channels = c1
a1.sinks = k1
a1.sources.r1.type = spooldir
a1.sources.r1.spoolDir = in
a1.sources.r1.channels = c1
a1.channels.c1.type = file
a1.channels.c1.dataDirs = data
a1.sinks.k1.type = file_roll
a1.sinks.k1.channel = c1
a1.sinks.k1.sink.directory = out
";

/// The pipeline, showing `value` as a header of each event.
fn showing(value: &str) -> String {
    format!(
        "{PIPELINE}a1.sinks.k1.sink.serializer = header_and_text\n\
         a1.sources.r1.interceptors = i1\n\
         a1.sources.r1.interceptors.i1.type = static\n\
         a1.sources.r1.interceptors.i1.value = {value}\n"
    )
}

/// A sandbox with one line for the pipeline to carry.
pub fn with_one_line() -> Sandbox {
    let sandbox = Sandbox::new(&["out"]);
    sandbox.write("in/a.log", "line\n");
    sandbox
}

#[test]
fn a_configuration_as_people_save_it_gives_the_clean_files_result() {
    let clean = showing("Plzeň");
    for saved in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        clean.replace('\n', "\r").trim_end().into(),
        clean.replace('\n', " \t\n\n  ").replace(" = ", "\t").into(),
        clean.replace(' ', "\u{a0}").into(),
        clean
            .replace("= c1", "= c1 # the channel")
            .replace("= i1", "= i1,")
            .replace("spooldir", "SpoolDir")
            .into(),
        [
            clean.as_bytes(),
            b"# \xd6\xd0\xce\xc4\na1.sources.r1.batchSize = 5 # caf\xe9",
        ]
        .concat(),
    ] {
        let sandbox = with_one_line();
        sandbox.run_until_idle(&saved);
        assert_eq!(
            sandbox.output("out"),
            "{key=Plzeň} line\n",
            "{}",
            saved.escape_ascii()
        );
    }
}

#[test]
fn paths_may_have_blanks_and_any_letters() {
    let sandbox = Sandbox::new(&["výstup 日志"]);
    sandbox.write("vstup č/a.log", "line\n");
    sandbox.run_until_idle(
        PIPELINE
            .replace("= in", "= vstup č")
            .replace("= out", "= výstup 日志")
            .replace("= data", "= dá ta"),
    );
    assert_eq!(sandbox.output("výstup 日志"), "line\n");
}

#[test]
fn later_files_override_and_other_agents_do_not_matter() {
    let sandbox = with_one_line();
    sandbox.write(
        "base.conf",
        showing("base") + "a2.sources = r\na2.sources.r.type = ${env:UNSET_FOR_A2}\n",
    );
    sandbox.write("site.conf", "a1.sources.r1.interceptors.i1.value = site");
    sandbox
        .run("agent -f base.conf")
        .exited(1)
        .says("give -n one of: a1, a2");
    sandbox
        .run("agent -f base.conf -n A1")
        .exited(1)
        .says("there is no agent named `A1`");
    sandbox
        .run("check -f base.conf")
        .exited(1)
        .says("UNSET_FOR_A2");
    sandbox
        .run("agent -f base.conf -f site.conf -n a1 --until-idle")
        .exited(0)
        .never_says("warning");
    assert_eq!(sandbox.output("out"), "{key=site} line\n");
}

#[test]
fn a_flume_ng_command_line_works_through_a_link_with_its_flume_env_sh() {
    let sandbox = with_one_line();
    symlink(PENSTOCK, sandbox.path("flume-ng")).unwrap();
    sandbox.write(
        "conf/flume-env.sh",
        "export DC=$(echo prague)\nJAVA_OPTS=\"-Xms1g -Drack=7 -Drow=old\"\nset -- x\n",
    );
    sandbox.write(
        "conf/a.conf",
        showing("${env:DC}/${sys:rack}/${sys:row}/${env:TZ}"),
    );
    let line = "agent --conf conf --conf-file conf/a.conf -name a1 -Dflume.root.logger=INFO,console -Xmx1g -XX:+UseG1GC \
                -Drow=new -Duser.timezone=GMT+08:00 --no-reload-conf -C extra.jar --until-idle";
    Process::start(&mut sandbox.command(sandbox.path("flume-ng"), line))
        .wait()
        .exited(0);
    assert_eq!(sandbox.output("out"), "{key=prague/7/new/GMT-08:00} line\n");
    sandbox
        .run("version")
        .exited(0)
        .says(env!("CARGO_PKG_VERSION"));
}

#[test]
fn a_stray_word_in_the_command_line_is_only_a_warning() {
    let sandbox = with_one_line();
    sandbox.write("agent.conf", PIPELINE);
    sandbox
        .run("agent -Dflume.root.logger=INFO, console -f agent.conf --until-idle")
        .exited(0)
        .says("belong to no option");
    assert_eq!(sandbox.output("out"), "line\n");
}

#[test]
fn the_local_zone_is_spelt_like_any_other_and_an_unknown_one_is_refused() {
    for (zone, variable) in [("UTC+8", "GMT-08:00"), ("ctt", "Asia/Shanghai")] {
        let sandbox = with_one_line();
        sandbox.write("agent.conf", showing("${env:TZ}"));
        sandbox
            .run(&format!(
                "agent --until-idle -f agent.conf -Duser.timezone={zone}"
            ))
            .exited(0);
        assert_eq!(sandbox.output("out"), format!("{{key={variable}}} line\n"));
        for command in ["check", "agent --until-idle"] {
            sandbox
                .run(&format!("{command} -f agent.conf -Duser.timezone=CST+8"))
                .exited(1)
                .says("GMT+8");
        }
    }
}

#[test]
fn a_value_in_quotes_gets_a_message_that_names_them() {
    let sandbox = with_one_line();
    for (line, code) in [
        ("a1.sources = \"r1\"", 1),
        ("a1.sources.r1.channels = 'c1', 'c2'", 1),
        ("a1.sources.r1.type = \u{201c}spooldir\u{201d}", 1),
        ("a1.sources.r1.batchSize = \"10\"", 1),
        ("a1.sources.r1.inputCharset = \"GBK\" # note", 1),
        ("a1.sources.r1.fileHeader = \"true\"", 1),
        ("a1.sources.r1.fileHeader = \"false\"", 0),
        ("a1.sources.r1.fileSuffix = \u{2018}.done\u{2019}", 0),
    ] {
        sandbox.write("agent.conf", format!("{PIPELINE}{line}\n"));
        sandbox
            .run("check -f agent.conf")
            .exited(code)
            .says("the quotes are part of this value");
    }
}

#[test]
fn a_password_after_a_full_width_sign_is_not_shown() {
    let sandbox = with_one_line();
    let lines = "a1.sinks.k1.password：hunter2\na1.sinks.k1.token＝hunter2";
    sandbox.write("agent.conf", format!("{PIPELINE}{lines}"));
    sandbox
        .run("check -f agent.conf")
        .says("k1.password：")
        .never_says("hunter2");
}

#[test]
fn a_message_about_a_command_does_not_quote_its_arguments() {
    let sandbox = with_one_line();
    let lines =
        "a1.sources.r1.type = exec\na1.sources.r1.command = mysql -phunter2 -e ${UNSET_QUERY}";
    sandbox.write("agent.conf", format!("{PIPELINE}{lines}"));
    sandbox
        .run("check -f agent.conf")
        .exited(1)
        .says("${UNSET_QUERY}")
        .never_says("hunter2");
}

#[test]
fn remote_configurations_are_refused_without_showing_the_password() {
    for options in [
        "-u ftp://example.invalid/a -user me -pwd hunter2",
        "-z example.invalid:2181",
    ] {
        let outcome = Sandbox::new(&[]).run(&format!("agent -n a1 {options}"));
        outcome
            .exited(1)
            .says("only local files")
            .never_says("hunter2");
    }
}

#[test]
fn an_external_filter_runs_once_for_each_key() {
    let sandbox = with_one_line();
    sandbox.write(
        "lookup.sh",
        "echo $1 >> calls/log; echo \"value-of-$1\"; echo second line",
    );
    sandbox.write("calls/log", "");
    let filter = "a1.configfilters = f\na1.configfilters.f.type = external\na1.configfilters.f.command = sh lookup.sh";
    sandbox.run_until_idle(showing("${f['a']} ${f['a']}") + filter);
    assert_eq!(sandbox.output("out"), "{key=value-of-a value-of-a} line\n");
    assert_eq!(sandbox.output("calls"), "a\n");
}

#[test]
fn substituted_values_reach_neither_errors_nor_logs() {
    let filter = "a1.configfilters = f\na1.configfilters.f.type = env\n";
    for (line, stand_in) in [
        ("a1.sources.r1.batchSize = ${env:V}", "${env:V}"),
        ("a1.sources.r1.type = ${f[V]}", "${f[V]}"),
        ("a1.sinks.k1.sink.serializer = ${V}", "${V}"),
        (
            "a1.channels.c1.dataDirs = agent.conf/${env:V}",
            "agent.conf/${env:V}",
        ),
        (
            "a1.sinks.k1.sink.directory = agent.conf/${f['V']}",
            "agent.conf/${f['V']}",
        ),
    ] {
        let sandbox = with_one_line();
        sandbox.write("agent.conf", format!("{PIPELINE}{filter}{line}"));
        let start = |args| Process::start(sandbox.command(PENSTOCK, args).env("V", "hun\"ter2"));
        start("check -f agent.conf").wait().never_says("ter2");
        let agent = start("agent -f agent.conf");
        crate::support::wait_for("an error", || agent.log().to_lowercase().contains("error"));
        assert!(
            agent.log().contains(stand_in) && !agent.log().contains("ter2"),
            "{}",
            agent.log()
        );
    }
}

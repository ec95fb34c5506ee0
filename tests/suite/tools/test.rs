//! `penstock test`.

use std::fs::File;

use serde_json::json;

use super::json_lines;
use crate::config::PIPELINE;
use crate::support::{Outcome, PENSTOCK, Process, Sandbox};

const ROUTING: &str = r"a1.sources.r1.interceptors = drop json mask
a1.sources.r1.interceptors.drop.type = regex_filter
a1.sources.r1.interceptors.drop.regex = debug
a1.sources.r1.interceptors.drop.excludeEvents = true
a1.sources.r1.interceptors.json.type = regex_extractor
a1.sources.r1.interceptors.json.regex = ^(\\w+):
a1.sources.r1.interceptors.json.serializers = s
a1.sources.r1.interceptors.json.serializers.s.name = app
a1.sources.r1.interceptors.mask.type = search_replace
a1.sources.r1.interceptors.mask.searchPattern = [0-9]{4}
a1.sources.r1.interceptors.mask.replaceString = ****
a1.sources.r1.selector.type = multiplexing
a1.sources.r1.selector.header = app
a1.sources.r1.selector.mapping.shop = c1
a1.channels.c1.maxEventSize = 100
";

fn run(args: &str, input: &str) -> Outcome {
    let sandbox = Sandbox::new(&[]);
    sandbox.write("agent.conf", format!("{PIPELINE}{ROUTING}"));
    sandbox.write("lines", input);
    let mut command = sandbox.command(PENSTOCK, &format!("test -f agent.conf {args}"));
    let outcome = Process::start(command.stdin(File::open(sandbox.path("lines")).unwrap())).wait();
    assert_eq!(sandbox.list("."), ["agent.conf", "lines"]);
    outcome
}

#[test]
fn it_shows_each_step_and_the_end_of_each_line_and_makes_no_file() {
    let large = format!("shop: {}", "x".repeat(100));
    let lines = format!("\u{feff}debug 1\r\nshop: pin 1234\r\n{large}\nmail: \x1b[2J");
    let text = run("r1", &lines).exited(0).stdout;
    let (start, end) = text.split_once(&format!("{{}} {large}")).unwrap();
    assert_eq!(
        start,
        "{} debug 1\n  -> dropped by drop\n{} shop: pin 1234\n  drop: unchanged\n  \
         json: {app=shop} shop: pin 1234\n  mask: {app=shop} shop: pin ****\n  -> c1\n"
    );
    assert!(end.contains("  -> dead letters: ") && end.contains("mail: \\u{1b}[2J\n"));
    assert!(end.ends_with("-> unrouted events, since the selector has no channel for it\n"));
}

#[test]
fn it_reads_and_writes_json_and_names_mistakes() {
    let line = r#"{"headers": {"a": "1"}, "body": "x 1234"}"#;
    let outcome = run("r1 --input jsonl --format jsonl --header app=shop", line).exited(0);
    let trace = &json_lines(&outcome.stdout)[0];
    let headers = json!({"a": "1", "app": "shop"});
    assert_eq!(
        trace["before"],
        json!({"headers": headers, "body": "x 1234"})
    );
    assert_eq!(
        trace["steps"][2],
        json!({"interceptor": "mask", "headers": headers, "body": "x ****"})
    );
    assert_eq!(
        trace["outcome"],
        json!({"channels": ["c1"], "optional_channels": []})
    );
    (run("r1 --input jsonl", &format!("{line}\ntext")).exited(1))
        .says("x ****")
        .says("line 2");
    run("r11", "").exited(1).says("did you mean `r1`?");
}

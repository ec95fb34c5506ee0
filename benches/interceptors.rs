//! What each interceptor costs an event, on batches of 100 lines of about 200 bytes.

use std::time::Instant;

use penstock::internal::ingest::interceptor;
use penstock::{Event, EventBatch};

use crate::report::{Row, Target::AtMost};
use crate::support::{STATES, Samples};

const EVENTS: usize = 5000;
/// Rounds are short, so that few of them meet a busy machine's other work.
const ROUND_EVENTS: usize = 500;
const ROUNDS: usize = 100;
const TURNS: usize = 20;

type Input = fn(&mut fastrand::Rng, &str) -> String;

/// A name, the target in nanoseconds if there is one, the input, and the interceptor's keys.
type Case = (&'static str, Option<u32>, Input, &'static [&'static str]);

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("timestamp", Some(150), log, &["type = timestamp"]),
    ("host", Some(150), log, &["type = host"]),
    ("static", Some(150), log, &["type = static"]),
    ("uuid", Some(150), log, &["type = uuid"]),
    ("remove_header, by name", Some(150), log, &["type = remove_header", "withName = file"]),
    ("remove_header, by pattern", Some(150), log, &["type = remove_header", "matching = f.*"]),
    ("regex_filter, words", Some(150), log, &["type = regex_filter", "regex = ERROR|WARN"]),
    ("regex_filter, .*word.*", Some(150), log, &["type = regex_filter", "regex = .*DEBUG.*", "excludeEvents = true"]),
    ("regex_filter, ^.*word.*$", Some(150), log, &["type = regex_filter", "regex = ^.*DEBUG.*$"]),
    ("regex_filter, anchored", Some(150), log, &["type = regex_filter", r"regex = ^\d{4}-\d\d-\d\d"]),
    ("regex_filter, any case", Some(150), log, &["type = regex_filter", r"regex = (?i)\berror\b"]),
    ("regex_extractor, field", Some(150), log, &[EXTRACT, r"regex = state=(\w+)"]),
    ("regex_extractor, JSON field", Some(150), json, &[EXTRACT, r#"regex = "type":"(\w+)""#]),
    ("regex_extractor, two groups", Some(150), log, &[EXTRACT, SECOND, r"regex = user=(\w+) state=(\w+)"]),
    ("regex_extractor, columns", Some(150), log, &[EXTRACT, SECOND, r"regex = ^\S+ \S+ (\w+) +\[([^\]]+)\]"]),
    ("regex_extractor, millis", Some(150), log, &[EXTRACT, MILLIS, r"regex = ^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)"]),
    ("search_replace, field", Some(150), log, &[REPLACE, r"searchPattern = token=\w+", "replaceString = token=***"]),
    ("search_replace, groups", Some(150), log, &[REPLACE, r"searchPattern = (card=\d{4})\d{8}(\d{4})", "replaceString = $1********$2"]),
    ("search_replace, prefix", Some(150), log, &[REPLACE, r"searchPattern = ^[0-9:., -]+"]),
    ("json, two fields and time", Some(500), json, &["type = json", "headers.table = table", "headers.type = type", "timeField = ts"]),
    ("json, nested field", Some(500), json, &["type = json", "headers.state = data.state"]),
    #[cfg(feature = "lua")]
    ("lua, tag by content", Some(1000), log, &["type = lua", "script = function intercept(e) e.headers.kind = e.body:find('ERROR') and 'error' or 'other' end"]),
    #[cfg(feature = "lua")]
    ("lua, extract", Some(1000), log, &["type = lua", "script = function intercept(e) e.headers.state = e.body:match('state=(%a+)') end"]),
    #[cfg(feature = "lua")]
    ("lua, rewrite", Some(1000), log, &["type = lua", "script = function intercept(e) e.body = e.headers.file .. ' ' .. e.body end"]),
    // Harder than is typical, to show what that costs.
    #[cfg(feature = "lua")]
    ("lua, gsub", None, log, &["type = lua", "script = function intercept(e) e.body = e.body:gsub('token=%w+', 'token=***') end"]),
    ("regex_filter, lookahead", None, log, &["type = regex_filter", "regex = ^(?!.*DEBUG).*$"]),
    ("regex_filter, not ASCII", None, chinese, &["type = regex_filter", "regex = .*失败.*"]),
    ("regex_extractor, not ASCII", None, chinese, &[EXTRACT, r"regex = 用户=(\S+)"]),
    ("regex_extractor, .* around", None, log, &[EXTRACT, r"regex = .*state=(\w+).*"]),
    ("regex_extractor, whole line", None, log, &[EXTRACT, SECOND, r"regex = ^(\S+ \S+) (\w+) +\[.*?\] (.*)$"]),
    ("search_replace, no literal", None, log, &[REPLACE, r"searchPattern = \d{16}", "replaceString = *"]),
    ("search_replace, address", None, log, &[REPLACE, r"searchPattern = \d+\.\d+\.\d+\.\d+", "replaceString = *"]),
    ("search_replace, every blank", None, log, &[REPLACE, r"searchPattern = \s+", "replaceString = ,"]),
];

const EXTRACT: &str = "type = regex_extractor \n serializers = a \n serializers.a.name = first";
const SECOND: &str = "serializers = a b \n serializers.b.name = second";
const MILLIS: &str = "serializers.a.type = millis \n serializers.a.pattern = yyyy-MM-dd HH:mm:ss \n serializers.a.timeZone = Europe/Prague";
const REPLACE: &str = "type = search_replace";

fn word(rng: &mut fastrand::Rng, lengths: std::ops::Range<usize>) -> String {
    (0..rng.usize(lengths)).map(|_| rng.lowercase()).collect()
}

fn log(rng: &mut fastrand::Rng, state: &str) -> String {
    let level = ["INFO ", "INFO ", "INFO ", "DEBUG", "WARN ", "ERROR"][rng.usize(..6)];
    let time = format!(
        "2026-03-01 10:{:02}:{:02},{:03}",
        rng.u8(..60),
        rng.u8(..60),
        rng.u16(..1000)
    );
    let (user, token, card) = (
        word(rng, 4..10),
        word(rng, 12..20),
        rng.u64(10_u64.pow(15)..10_u64.pow(16)),
    );
    let (thread, host, millis) = (rng.u8(..32), rng.u8(..), rng.u16(..2000));
    format!(
        "{time} {level} [http-exec-{thread}] com.example.shop.OrderService - order placed from 192.0.2.{host} \
         user={user} state={state} card={card} token={token} and confirmed in {millis} ms"
    )
}

fn chinese(rng: &mut fastrand::Rng, state: &str) -> String {
    log(rng, state)
        .replace("user=", "用户=张")
        .replace("ERROR", "失败")
        .replace("order placed", "订单已提交")
}

fn json(rng: &mut fastrand::Rng, state: &str) -> String {
    let kind = ["insert", "update", "delete"][rng.usize(..3)];
    let (time, id, user, note) = (
        1_772_359_200 + rng.u32(..3600),
        rng.u32(..),
        word(rng, 4..10),
        word(rng, 20..30),
    );
    format!(
        r#"{{"database":"shop","table":"orders","type":"{kind}","ts":{time},"xid":{id},"commit":true,"data":{{"id":{id},"user":"{user}","state":"{state}","total":129.95,"note":"{note}"}}}}"#
    )
}

pub fn run() {
    // The cases take turns, so that a slow spell of the machine does not fall on a few.
    let mut all = vec![Vec::new(); CASES.len()];
    for _ in 0..TURNS {
        for (&(_, _, input, keys), nanos) in CASES.iter().zip(&mut all) {
            nanos.extend(measure(input, &keys.join("\n").replace('\\', r"\\")));
        }
    }
    for (&(name, target, ..), nanos) in CASES.iter().zip(all) {
        let nanos = Samples::from_iter(nanos);
        let row = Row::new(name.replace('*', r"\*"), "ns", &nanos);
        match target {
            Some(most) => row.target(AtMost(most.into())).record(),
            None => row.record(),
        }
    }
}

/// Each batch is built just before it is timed, as a source would build it.
fn measure(input: Input, keys: &str) -> Vec<f64> {
    let mut interceptor = interceptor::ALL
        .from_text(keys)
        .unwrap_or_else(|errors| panic!("{errors}"));
    let mut rng = fastrand::Rng::with_seed(1);
    let event = |index: usize| {
        Event::new(input(&mut rng, STATES[index % 4])).with_header("file", "/var/log/shop/app.log")
    };
    let events: Vec<_> = (0..EVENTS).map(event).collect();
    let round = |events: &[Event]| {
        let mut seconds = 0.0;
        for events in events.chunks(100) {
            let (mut batch, mut rejections) = (EventBatch::from_iter(events), Vec::new());
            let start = Instant::now();
            interceptor.intercept(&mut batch, &mut rejections);
            seconds += start.elapsed().as_secs_f64();
            assert!(rejections.is_empty() && !batch.is_empty(), "{rejections:?}");
        }
        seconds * 1e9 / events.len() as f64
    };
    events
        .chunks(ROUND_EVENTS)
        .cycle()
        .take(ROUNDS)
        .map(round)
        .collect()
}

//! The status page in Chromium.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::chromium::Chromium;
use super::monitoring::{ODD_NAME, odd_sink, with_only_loopback};
use crate::monitoring::rig::{Watched, at, configuration, penstock};
use crate::net::client::{Http, request};
use crate::net::rig::own_address;
use crate::support::{Sandbox, wait_for};

fn texts(page: &mut Chromium, selector: &str) -> Value {
    page.evaluate(&format!(
        "[...document.querySelectorAll('{selector}')].map(it => it.innerText)"
    ))
}

/// Waits until the element shows `text`.
#[track_caller]
fn wait_for_text(page: &mut Chromium, selector: &str, text: &str) {
    page.wait_until(&format!(
        "document.querySelector('{selector}')?.innerText.includes({})",
        json!(text)
    ));
}

fn open(sandbox: &Sandbox, agent: &Watched) -> Chromium {
    let mut page = Chromium::start(sandbox);
    page.call(
        "Page.navigate",
        json!({"url": format!("http://{}/", agent.address)}),
    );
    page
}

/// One source for 64 channels, each with its sink. The first sink has an odd name, and the last a
/// peer that never answers.
fn wide(hung: SocketAddr) -> String {
    let names: Vec<_> = (0..64).map(|n| format!("c{n}")).collect();
    let source = format!(
        "type = stress; size = 9; maxEventsPerSecond = 20; channels = {}",
        names.join(" ")
    );
    let mut components = vec![("sources.r1".into(), source)];
    for (n, name) in names.iter().enumerate() {
        components.push((
            format!("channels.{name}"),
            "type = memory; capacity = 100000".into(),
        ));
        let null = format!("type = null; channel = {name}");
        components.push(match n {
            0 => (odd_sink(), null),
            63 => (
                "sinks.hung".into(),
                format!(
                    "type = http; channel = c63; requestTimeout = 600000; endpoint = http://{hung}/"
                ),
            ),
            _ => (format!("sinks.k{n}"), null),
        });
    }
    let components = components
        .iter()
        .map(|(name, keys): &(String, String)| (&**name, &**keys));
    configuration(&components.collect::<Vec<_>>())
}

#[test]
#[ignore = "needs Chromium and root"]
fn the_page_draws_the_agent_marks_what_is_stuck_and_notices_its_end() {
    with_only_loopback(|| {
        let sandbox = Sandbox::new(&[]);
        let hung = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let agent = Watched::start(&sandbox, &wide(hung.local_addr().unwrap()));
        let mut page = Chromium::start(&sandbox);
        let health = || Http::connect(agent.address).send(&request("GET /health", "", b""));
        wait_for("the sink to count as stuck", || {
            health().unwrap().status() == 503
        });

        let url = format!("http://{}/", agent.address);
        page.call("Page.navigate", json!({"url": url}));
        page.wait_until("document.querySelectorAll('.card').length == 129");
        let points = page.evaluate("document.querySelector('#in polyline').points.length");
        assert!(
            points.as_u64().unwrap() >= 4,
            "history starts with the agent"
        );
        assert_eq!(texts(&mut page, ".card.red .name"), json!(["c63", "hung"]));
        assert_eq!(
            texts(&mut page, "#problems a"),
            json!(["sink hung", "channel c63"])
        );
        assert_eq!(texts(&mut page, ".sink .name")[0], ODD_NAME);
        assert_eq!(
            page.evaluate("document.querySelectorAll('main img').length"),
            0
        );
        assert_eq!(
            page.evaluate("document.querySelectorAll('.edges path[d]').length"),
            128
        );
        page.wait_until("parseFloat(document.querySelector('#in b').textContent) > 0");
        let waiting = page.evaluate("document.querySelector('#waiting b').textContent");
        page.wait_until(&format!(
            "document.querySelector('#waiting b').textContent != {waiting}"
        ));

        let mut backgrounds = BTreeSet::new();
        for (width, scheme) in [(340, "dark"), (1400, "light")] {
            let screen =
                json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
            page.call("Emulation.setDeviceMetricsOverride", screen);
            let scheme = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
            page.call("Emulation.setEmulatedMedia", scheme);
            page.wait_until(&format!(
                "innerWidth == {width} && document.documentElement.scrollWidth <= innerWidth"
            ));
            backgrounds.insert(
                page.evaluate("getComputedStyle(document.body).backgroundColor")
                    .to_string(),
            );
        }
        assert_eq!(backgrounds.len(), 2);
        assert_eq!(page.complaints, [Value::Null; 0]);
        assert!(
            page.requested_urls
                .iter()
                .all(|requested| requested.starts_with(&url))
        );

        // The cards are many, and still hide no figure.
        wait_for_text(&mut page, "#channel-c63", "oldest");
        wait_for_text(&mut page, "#sink-k1", "events discarded");
        wait_for_text(
            &mut page,
            "#problems",
            "gets no answer from its destination",
        );

        page.evaluate("scrollTo(0, document.body.scrollHeight)");
        drop(agent);
        page.wait_until("!document.querySelector('#unreachable').hidden");
        assert_eq!(texts(&mut page, "#verdict"), json!(["Unreachable"]));
        page.wait_until("scrollY > 1000 && document.querySelector('#unreachable').getBoundingClientRect().top > 0");
    });
}

#[test]
#[ignore = "needs Chromium and root"]
fn the_page_goes_from_green_through_amber_to_red_and_names_every_cause() {
    with_only_loopback(|| {
        let sandbox = Sandbox::new(&["in"]);
        let json_only = format!(
            "type = http; channel = c1; format = json; endpoint = http://{}/",
            own_address()
        );
        let spool = "type = spooldir; spoolDir = in; channels = c1; inputCharset = ISO-8859-1; \
            deserializer.outputCharset = ISO-8859-1";
        let base = [
            ("sources.r1", spool),
            ("channels.c1", "type = file"),
            ("sinks.k1", &*json_only),
        ];
        sandbox.write("agent.conf", configuration(&base));
        let args = "agent -f agent.conf --metrics 0 --no-reload-conf";
        let agent = Watched::run(&mut penstock(&sandbox, args));
        let reload = |more: &[(&str, &str)]| {
            sandbox.write("agent.conf", configuration(&[more, &base].concat()));
            agent.process.signal(Signal::HUP);
        };
        let page = &mut open(&sandbox, &agent);
        wait_for_text(page, "#verdict.green", "Healthy");
        wait_for_text(page, "#source-r1", "lag 0 B");
        wait_for_text(page, "#channel-c1", " free");

        // JSON cannot carry this body.
        sandbox.write("next", b"\xff\n");
        std::fs::rename(sandbox.path("next"), sandbox.path("in/a")).unwrap();
        wait_for_text(page, "#verdict.amber", "Needs attention");
        wait_for_text(page, "#sink-k1.amber .notes", "on: 1 dead letter.");
        wait_for_text(
            page,
            "#dead_letters-dead-letters.amber",
            "holds 1 event that",
        );
        assert_eq!(
            texts(page, ".exact"),
            json!(["1 since the start", "0 B", "0 since the start"])
        );
        reload(&[("channels.bad", "type = nonsense")]);
        wait_for_text(page, "#problems", "The configuration on disk was refused");

        let down = format!(
            "type = avro; channel = c2; {}",
            at("hostname", own_address())
        );
        let names = Vec::from_iter((0..8).map(|n| format!("sinks.{}{n}", "long-".repeat(12))));
        let mut more = Vec::from_iter(names.iter().map(|name| (&**name, &*down)));
        more.extend([
            ("sources.r2", "type = seq; channels = c2; totalEvents = 1"),
            (
                "sources.r3",
                "type = seq; channels = c2 full; totalEvents = 1",
            ),
            ("channels.c2", "type = memory"),
            (
                "channels.full",
                "type = file; minimumRequiredSpace = 1000000000000000000",
            ),
        ]);
        reload(&more);
        wait_for_text(page, "#verdict.red", "Unhealthy");
        wait_for_text(page, "#channel-full.red .gauge", "disk full");
        page.wait_until(
            "document.querySelectorAll('#problems .red a[href^=\"#sink-long\"]').length == 8",
        );
        for text in [
            "the connection was refused",
            "Start the receiver",
            "too little free space",
            "Free some space",
        ] {
            wait_for_text(page, "#problems", text);
        }
        let all = page.evaluate("document.body.innerText").to_string();
        assert!(!all.contains("127.0.0") && !all.contains(sandbox.path("").to_str().unwrap()));
        let is_whole = "[...document.querySelectorAll('.name')].every(it => it.scrollWidth <= it.clientWidth + 1)";
        assert_eq!(page.evaluate(is_whole), true);
        let colours = "new Set([...document.querySelectorAll('.edges .hued')].map(it => getComputedStyle(it).stroke)).size";
        assert_eq!(page.evaluate(colours), 2);

        // A link and the history outlast a reload that shifts the cards.
        page.evaluate("document.querySelector('#problems a[href=\"#sink-k1\"]').click()");
        let history = |agent: &Watched| {
            agent.json("/overview")["totals"]["history"]
                .as_array()
                .unwrap()
                .clone()
        };
        let before = history(&agent);
        reload(&[]);
        page.wait_until("!document.querySelector('#channel-full')");
        assert_eq!(texts(page, ".card.target .name"), json!(["k1"]));
        assert!(before.iter().any(|it| it[1] != 0.0) && history(&agent).starts_with(&before));
        assert_eq!(page.complaints, [Value::Null; 0]);
    });
}

//! Drives headless Chromium through its DevTools protocol, over pipes.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};

use crate::support::{Sandbox, wait_for};

const OPTIONS: &str = "--headless --disable-gpu --disable-quic --no-first-run --no-proxy-server \
    --disable-background-networking --disable-component-update --disable-sync \
    --user-data-dir=chromium --remote-debugging-pipe";

/// One tab. Dropping it kills the browser.
pub struct Chromium {
    child: Child,
    answers: BufReader<ChildStdout>,
    session: Value,
    /// What pages have thrown, and what the browser has refused them.
    pub complaints: Vec<Value>,
    pub requested_urls: Vec<String>,
}

impl Chromium {
    pub fn start(sandbox: &Sandbox) -> Self {
        // It refuses to run as root with its sandbox.
        let as_root = if geteuid().is_root() {
            "--no-sandbox"
        } else {
            ""
        };
        let script =
            format!("exec chromium {OPTIONS} {as_root} 3<&0 4>&1 </dev/null >chromium.log 2>&1");
        let mut command = sandbox.command("sh", "-c");
        command.arg(script).env("TMPDIR", sandbox.path(""));
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.process_group(0).spawn().unwrap();
        let mut browser = Self {
            answers: BufReader::new(child.stdout.take().unwrap()),
            child,
            session: Value::Null,
            complaints: Vec::new(),
            requested_urls: Vec::new(),
        };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = browser.call("Target.attachToTarget", attach)["sessionId"].take();
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let mut call = json!({"id": 1, "method": method, "params": params});
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        write!(self.child.stdin.as_mut().unwrap(), "{call}\0").unwrap();
        loop {
            let mut message = Vec::new();
            self.answers.read_until(0, &mut message).unwrap();
            assert_eq!(
                message.pop(),
                Some(0),
                "Chromium has ended: run tests/peers/install-packages"
            );
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            let params = message["params"].take();
            match message["method"].as_str() {
                None if message["error"].is_null() => return message["result"].take(),
                None => panic!("{method}: {message}"),
                Some("Runtime.exceptionThrown" | "Log.entryAdded") => self.complaints.push(params),
                Some("Network.requestWillBeSent") => {
                    let url = params["request"]["url"].as_str().unwrap();
                    self.requested_urls.push(url.into());
                }
                Some(_) => {}
            }
        }
    }

    /// The value of a JavaScript expression, or null if it throws.
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true});
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait_until(&mut self, condition: &str) {
        wait_for(condition, || self.evaluate(condition) == true);
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}

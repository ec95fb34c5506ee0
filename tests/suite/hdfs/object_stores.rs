//! The sink against a scripted object store, for answers that the peers never give. Every agent
//! has the store's address and its credentials.

use std::collections::BTreeMap;
use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rustix::process::Signal;

use super::agent::agent;
use crate::net::client::Message;
use crate::support::{PENSTOCK, Process, Sandbox, wait_for};

#[derive(Clone)]
struct Object {
    /// Its header of metadata, as a line.
    metadata: String,
    body: Vec<u8>,
    copy_status: &'static str,
}

#[derive(Default)]
struct State {
    objects: BTreeMap<String, Object>,
    requests: Vec<Message>,
    copies_are_pending: bool,
    /// The answer to everything.
    refusal: Option<u16>,
}

impl State {
    /// The status, further headers and body.
    fn answer(&mut self, request: &Message) -> (u16, String, String) {
        let name = |url: &str| url.rsplit('/').next().unwrap().to_owned();
        let words: Vec<_> = request.head.split(' ').collect();
        let (method, key) = (words[0], name(words[1]));
        let source = request
            .header("x-ms-copy-source")
            .or(request.header("x-amz-copy-source"));
        let status = match (method, self.objects.get(&key), source) {
            _ if self.refusal.is_some() => self.refusal.unwrap(),
            ("POST", ..) if key == "token" => {
                let token = r#"{"access_token": "granted", "expires_in": 3600}"#;
                return (200, String::new(), token.into());
            }
            // Azure's batch, with one deletion.
            ("POST", ..) => {
                let text = request.text();
                let url = text.split_once("DELETE ").unwrap().1.split(' ').next();
                self.objects.remove(&name(url.unwrap()));
                let part =
                    "--b\r\nContent-ID: 0\r\n\r\nHTTP/1.1 202 Accepted\r\nA: b\r\n\r\n--b--\r\n";
                return (
                    202,
                    "Content-Type: multipart/mixed; boundary=b\r\n".into(),
                    part.into(),
                );
            }
            ("HEAD", None, _) => 404,
            ("HEAD", Some(it), _) => {
                let headers = format!("{}x-ms-copy-status: {}\r\n", it.metadata, it.copy_status);
                return (200, headers, " ".repeat(it.body.len()));
            }
            ("PUT", Some(it), _) if it.copy_status == "pending" => 409,
            ("PUT", _, Some(source)) => {
                let mut copy = self.objects[&name(source)].clone();
                copy.copy_status = if self.copies_are_pending {
                    "pending"
                } else {
                    "success"
                };
                self.objects.insert(key, copy);
                202
            }
            ("PUT", ..) => {
                let line = request.head.lines().find(|it| it.contains("-meta-"));
                let object = Object {
                    metadata: format!("{}\r\n", line.unwrap()),
                    body: request.body.clone(),
                    copy_status: "success",
                };
                self.objects.insert(key, object);
                201
            }
            _ => self.objects.remove(&key).map_or(404, |_| 204),
        };
        (status, String::new(), String::new())
    }

    fn count(&self, method: &str) -> usize {
        let requests = self.requests.iter();
        requests.filter(|it| it.head.starts_with(method)).count()
    }
}

struct Store {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    sandbox: Sandbox,
}

impl Store {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, state) = (
            listener.local_addr().unwrap(),
            Arc::<Mutex<State>>::default(),
        );
        let shared = Arc::clone(&state);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Ok(request) = Message::read(&mut BufReader::new(&stream)) else {
                    continue;
                };
                let mut state = shared.lock().unwrap();
                let (status, headers, body) = state.answer(&request);
                let _ = write!(
                    stream,
                    "HTTP/1.1 {status} X\r\nConnection: close\r\nETag: \"1\"\r\n{headers}\
                     Last-Modified: Sun, 01 Mar 2026 10:00:00 GMT\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                );
                state.requests.push(request);
            }
        });
        let sandbox = Sandbox::new(&[]);
        Self {
            address,
            state,
            sandbox,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// An agent that sends one object of three events. Each word of `keys` is `NAME=VALUE`.
    fn agent(&self, path: &str, keys: &str, more: &str) -> Command {
        let properties = keys.split_whitespace().map(|key| {
            let (name, value) = key.split_once('=').unwrap();
            format!("<property><name>{name}</name><value>{value}</value></property>")
        });
        let site = format!(
            "<configuration>{}</configuration>",
            properties.collect::<String>()
        );
        self.sandbox.write("conf/core-site.xml", site);
        let sink = format!(
            "hdfs.path = {path} \n hdfs.fileType = DataStream \n hdfs.rollCount = 3 \n hdfs.retryInterval = 1"
        );
        let config = agent("type = seq \n totalEvents = 3", "file", &sink);
        self.sandbox.write("agent.conf", config);
        self.sandbox
            .command(PENSTOCK, &format!("agent -f agent.conf --conf conf {more}"))
    }

    fn has_only_the_finished_object(&self) -> bool {
        let state = self.state();
        matches!(Vec::from_iter(&state.objects)[..], [(name, it)]
            if !name.ends_with(".tmp") && it.body == b"0\n1\n2\n" && it.copy_status == "success")
    }
}

#[test]
fn an_original_outlives_a_pending_and_a_failed_copy() {
    let store = Store::start();
    store.state().copies_are_pending = true;
    let keys = format!(
        "fs.azure.account.auth.type=OAuth fs.azure.account.oauth2.client.id=app
         fs.azure.account.oauth.provider.type=org.example.ClientCredsTokenProvider
         fs.azure.account.oauth2.client.secret=hush-hush
         fs.azure.account.oauth2.client.endpoint=http://{}/tenant/oauth2/token",
        store.address
    );
    let mut command = store.agent("abfs://logs@acme.dfs.core.windows.net/a", &keys, "");
    command.env(
        "AZURE_STORAGE_ENDPOINT",
        format!("http://{}", store.address),
    );
    let agent = Process::start(command.env("AZURE_ALLOW_HTTP", "true"));
    agent.wait_for_log("has not finished its copy");
    {
        let mut state = store.state();
        assert_eq!(state.objects.len(), 2);
        let (_, copy) = state.objects.iter_mut().next().unwrap();
        assert_eq!(copy.copy_status, "pending");
        (copy.copy_status, copy.body) = ("failed", Vec::new());
        state.copies_are_pending = false;
    }
    wait_for("another copy", || store.has_only_the_finished_object());
    agent.stop(Signal::TERM).exited(0).never_says("hush-hush");
    let last = store.state().requests.pop().unwrap();
    assert_eq!(last.header("authorization"), Some("Bearer granted"));
}

#[test]
fn s3as_keys_reach_the_store() {
    let store = Store::start();
    // Made by `hadoop credential create`, with the keys ID-IN-STORE and secret-in-store.
    let credentials = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/suite/hdfs/credentials.jceks"
    );
    let keys = format!(
        "hadoop.security.credential.provider.path=jceks://file{credentials}
         fs.s3a.access.key=ID-IN-FILE fs.s3a.secret.key=secret-in-file
         fs.s3a.endpoint=http://{} fs.s3a.proxy.host=127.0.0.1 fs.s3a.proxy.port={}
         fs.s3a.acl.default=BucketOwnerFullControl fs.s3a.create.storage.class=standard_ia
         fs.s3a.requester.pays.enabled=true fs.s3a.encryption.algorithm=SSE-KMS
         fs.s3a.encryption.context=team=logs,tier=1",
        store.address,
        store.address.port()
    );
    let agent = Process::start(&mut store.agent("s3a://logs/a", &keys, "--until-idle"));
    agent.wait().exited(0).never_says("no effect");
    assert!(store.has_only_the_finished_object());
    let (state, context) = (
        store.state(),
        BASE64_STANDARD.encode(r#"{"team":"logs","tier":"1"}"#),
    );
    assert_eq!(state.count("PUT"), 2);
    for request in &state.requests {
        assert!(request.head.contains(" http://"), "not sent to a proxy");
        let signature = request.header("authorization").unwrap();
        assert!(signature.contains("Credential=ID-IN-STORE/"));
        assert_eq!(request.header("x-amz-request-payer"), Some("requester"));
        let is_write = request.head.starts_with("PUT");
        for (name, value) in [
            ("x-amz-acl", "bucket-owner-full-control"),
            ("x-amz-storage-class", "STANDARD_IA"),
            ("x-amz-server-side-encryption-context", &context),
        ] {
            assert_eq!(request.header(name), is_write.then_some(value));
            assert_eq!(signature.contains(name), is_write);
        }
        // Object Lock demands it.
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &request.body);
        let checksum = (!request.body.is_empty()).then(|| BASE64_STANDARD.encode(digest));
        assert_eq!(request.header("x-amz-checksum-sha256"), checksum.as_deref());
    }
}

#[test]
fn a_failure_has_the_remedy_for_its_kind() {
    for (status, remedy) in [
        (403, "correct the credentials"),
        (404, "check the path or name"),
        (400, "check the address and the format"),
        (503, "look at the other side's load"),
    ] {
        let store = Store::start();
        store.state().refusal = Some(status);
        let keys = format!("fs.s3a.endpoint=http://{}", store.address);
        Process::start(&mut store.agent("s3a://ID:hush-hush@logs/a", &keys, ""))
            .wait_for_log(remedy);
    }
}

//! A scripted HTTP server, and a sink that posts to it.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use penstock::Event;

use super::client::Message;
use super::rig::roomy;
pub use crate::sinks::sending::Sending;

/// Answers each request with the status line and headers that its script gives.
pub struct Server {
    pub address: SocketAddr,
    /// Each with its answer.
    requests: Arc<Mutex<Vec<(Message, String)>>>,
}

impl Server {
    /// The script gets the request and its number. `drop` hangs up, and `hang` never answers. The
    /// answer's body follows an empty line, or else is the head of the request.
    pub fn start(script: impl Fn(&Message, usize) -> String + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, requests) = (
            listener.local_addr().unwrap(),
            Arc::<Mutex<Vec<_>>>::default(),
        );
        let shared = Arc::new((script, AtomicUsize::new(0), requests.clone()));
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let (mut stream, shared) = (BufReader::new(stream.unwrap()), shared.clone());
                std::thread::spawn(move || {
                    let (script, count, seen) = &*shared;
                    while let Ok(request) = Message::read(&mut stream) {
                        let answer = script(&request, count.fetch_add(1, Ordering::Relaxed));
                        let (head, body) = answer
                            .split_once("\n\n")
                            .unwrap_or((&answer, &request.head));
                        let length = body.len();
                        let reply =
                            format!("HTTP/1.1 {head}\r\nContent-Length: {length}\r\n\r\n{body}");
                        seen.lock().unwrap().push((request, answer.clone()));
                        match &*answer {
                            "drop" => break,
                            "hang" => {}
                            _ => drop(stream.get_mut().write_all(reply.as_bytes())),
                        }
                    }
                });
            }
        });
        Self { address, requests }
    }

    /// One that answers 200 to everything.
    pub fn willing() -> Self {
        Self::start(|_, _| "200 OK".into())
    }

    pub fn requests(&self) -> Vec<Message> {
        let requests = self.requests.lock().unwrap();
        requests
            .iter()
            .map(|(request, _)| request.clone())
            .collect()
    }

    pub fn bodies(&self) -> Vec<String> {
        self.requests().iter().map(Message::text).collect()
    }

    /// The bodies of the requests that got 200.
    pub fn accepted(&self) -> Vec<String> {
        let requests = self.requests.lock().unwrap();
        let accepted = requests
            .iter()
            .filter(|(_, answer)| answer.starts_with("200"));
        accepted.map(|(request, _)| request.text()).collect()
    }

    /// An `http` sink with an event for each word.
    pub fn sink(&self, keys: &str, words: &str) -> Sending {
        let events: Vec<_> = words.split(' ').map(Event::new).collect();
        self.sink_at("/in?key=querysecret", keys, &events)
    }

    pub fn sink_at(&self, target: &str, keys: &str, events: &[Event]) -> Sending {
        http_sink(
            &format!("endpoint = http://{}{target}\n{keys}", self.address),
            events,
        )
    }
}

pub fn http_sink(keys: &str, events: &[Event]) -> Sending {
    Sending::new(
        &format!("type = http \n requestTimeout = 60000 \n {keys}"),
        events,
        roomy(),
    )
}

//! A thread for each client, so that none can hold up another, or the agent.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::listing::is_readable;
use super::session::Session;
use super::wire::{self, Reply, Request, Stop};
use crate::agent::offer::Offer;

const MAX_CLIENTS: usize = 256;
/// How long a client may keep taken events, or stall in the middle of a message.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long the clients' threads have to say that this process is ending.
const FAREWELL: Duration = Duration::from_millis(500);

/// Clones share it.
#[derive(Clone)]
pub(in crate::agent) struct Server(Arc<Shared>);

struct Shared {
    offer: Offer,
    clients: Mutex<Clients>,
    client_left: Condvar,
}

#[derive(Default)]
struct Clients {
    streams: HashMap<RawFd, Arc<UnixStream>>,
    is_closing: bool,
}

impl Server {
    pub fn new(offer: Offer) -> Self {
        Self(Arc::new(Shared {
            offer,
            clients: Mutex::default(),
            client_left: Condvar::new(),
        }))
    }

    pub fn serve(&self, stream: UnixStream) {
        let (stream, mut clients) = (Arc::new(stream), self.0.clients.lock());
        let refuse = |stop| {
            // Nothing has been written yet, so this cannot block.
            let _ = wire::send(&*stream, &Reply::Stopped(stop));
        };
        if clients.is_closing {
            return refuse(Stop::Gone);
        } else if clients.streams.len() == MAX_CLIENTS {
            let problem = format!("{MAX_CLIENTS} tools are connected already, which is the limit");
            return refuse(Stop::Failed(problem));
        }
        let (shared, own) = (Arc::clone(&self.0), Arc::clone(&stream));
        let run = move || {
            // A client that has gone needs no answer.
            let _ = crate::disk::unless_panicking(|| shared.talk(&own));
            shared.clients.lock().streams.remove(&own.as_raw_fd());
            shared.client_left.notify_all();
        };
        match std::thread::Builder::new().name("client".into()).spawn(run) {
            Ok(_) => drop(clients.streams.insert(stream.as_raw_fd(), stream)),
            Err(error) => refuse(Stop::Failed(format!("cannot start a thread: {error}"))),
        }
    }

    /// Sends the clients away.
    pub fn close(&self) {
        self.0.offer.close();
        let mut clients = self.0.clients.lock();
        clients.is_closing = true;
        for stream in clients.streams.values() {
            let _ = stream.shutdown(Shutdown::Read);
        }
        let has_any = |it: &mut Clients| !it.streams.is_empty();
        (self.0.client_left).wait_while_for(&mut clients, has_any, FAREWELL);
    }
}

impl Shared {
    fn talk(&self, stream: &UnixStream) -> io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let mut session = Session::new(self.offer.clone());
        // Whether the client has been sent away, and so will go on elsewhere.
        let mut is_dismissed = false;
        let error = loop {
            if !is_readable(stream, PATIENCE) {
                session.give_back();
                continue;
            }
            let reply = match wire::receive(stream, session.max_request_bytes()) {
                Ok(request) => session.handle(request),
                Err(error) => break error,
            };
            is_dismissed |= reply.is_dismissal();
            if let Err(error) = wire::send(stream, &reply) {
                break error;
            }
        };
        match error.kind() {
            _ if self.clients.lock().is_closing => wire::send(stream, &session.farewell()),
            ErrorKind::InvalidData => {
                wire::send(stream, &Reply::Stopped(Stop::Failed(error.to_string())))
            }
            // One that was only slow will want to know how far it came.
            ErrorKind::WouldBlock => wire::send(stream, &session.farewell()),
            _ if is_dismissed => Ok(()),
            _ => {
                session.handle(Request::EndPuts);
                Ok(())
            }
        }
    }
}

impl Reply {
    fn is_dismissal(&self) -> bool {
        match self {
            Self::Stopped(stop) => matches!(stop, Stop::Gone),
            Self::Progress(progress) => matches!(progress.stop, Some(Stop::Gone)),
            _ => false,
        }
    }
}

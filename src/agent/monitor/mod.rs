//! Showing an agent to its operators: over a private socket always, and over HTTP if asked.

mod address;
mod health;
#[cfg(feature = "net")]
mod http;
mod leftovers;
mod probe;
mod rewind;
mod sampler;
mod stopped;

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

pub use super::socket::{Running, Wanted};
pub use address::{flume_address, parse_address};
pub use rewind::{Rewound, rewind};
use sampler::{Sampler, TICK};
pub use stopped::overview_of_stopped;

use super::Plan;
use super::socket::{self, About, Client, Server};

/// Follows an agent from before it is opened, for as long as this is kept.
pub struct Monitor {
    sampler: Arc<Mutex<Sampler>>,
    requests: Server,
    _listing: Option<socket::Listing>,
    #[cfg(feature = "net")]
    server: Option<http::Server>,
}

impl Monitor {
    /// Starts keeping history and answering the tools. Nothing listens on the network.
    pub fn start(plan: &Plan) -> std::io::Result<Self> {
        let sampler = Arc::new(Mutex::new(Sampler::new(plan.observer())));
        let listening = socket::listen(&About::of_agent(plan)).inspect_err(|error| {
            tracing::warn!(
                "`penstock status` and the other tools will not find this agent: {error}"
            )
        });
        let (_listing, socket) = listening.ok().unzip();
        let followed = Arc::downgrade(&sampler);
        let thread = std::thread::Builder::new().name("monitor".into());
        let requests = Server::new(plan.observer.offer().clone());
        let server = requests.clone();
        thread.spawn(move || follow(&followed, socket.as_ref(), &server))?;
        socket::wait_for_tools(plan);
        Ok(Self {
            sampler,
            requests,
            _listing,
            #[cfg(feature = "net")]
            server: None,
        })
    }

    /// Serves metrics, health and the page there.
    #[cfg(feature = "net")]
    pub fn serve(&mut self, address: SocketAddr) -> anyhow::Result<()> {
        let server = http::Server::start(address, Arc::downgrade(&self.sampler));
        let server =
            anyhow::Context::with_context(server, || format!("cannot serve metrics on {address}"))?;
        tracing::info!("metrics are at http://{}/", server.address);
        self.server = Some(server);
        Ok(())
    }

    /// Fails, since this build has no network code.
    #[cfg(not(feature = "net"))]
    pub fn serve(&mut self, address: SocketAddr) -> anyhow::Result<()> {
        let _ = &self.sampler;
        anyhow::bail!("cannot serve metrics on {address}: this build lacks the feature `net`")
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.requests.close();
    }
}

fn follow(sampler: &Weak<Mutex<Sampler>>, socket: Option<&socket::Socket>, server: &Server) {
    let mut next_tick = Instant::now() + TICK;
    loop {
        let pause = next_tick.saturating_duration_since(Instant::now());
        let client = match socket {
            Some(socket) => socket.accept(pause),
            None => {
                std::thread::sleep(pause);
                None
            }
        };
        let Some(sampler) = sampler.upgrade() else {
            return;
        };
        if next_tick <= Instant::now() {
            next_tick = Instant::now() + TICK;
            sampler.lock().tick();
        }
        match client {
            Some(Client::Status(client)) => {
                let overview = sampler.lock().overview_for_owner();
                // A client that has gone needs no answer.
                let _ = socket::answer(client, &overview);
            }
            Some(Client::Requests(client)) => server.serve(client),
            None => {}
        }
    }
}

//! A tool that holds a channel. It serves other tools, and gives way to an agent that starts.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::listing::{About, Client, Listing, Running, Socket, listen};
use super::place::Place;
use super::server::Server;
use crate::agent::Plan;
use crate::agent::offer::{Held, Offer};
use crate::channel::{Channel, FileChannel, FileChannelConfig};
use crate::disk::LOCK_FILE;

/// How often a tool looks for an agent that wants its channel.
const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// How long an agent waits for a tool that it can see, and for a lock whose holder it cannot.
const TOOL_WAIT: Duration = Duration::from_secs(30);
const LOCK_WAIT: Duration = Duration::from_secs(1);

/// Dropping it closes the channel.
pub(super) struct Host {
    pub offer: Offer,
    holding: Arc<Holding>,
}

struct Holding {
    server: Server,
    open: Mutex<Option<(Channel, Option<Listing>)>>,
}

impl Host {
    /// `None` if an agent has come that may want the channel. The `others` do not.
    pub fn open(
        place: &Place,
        config: FileChannelConfig,
        others: Vec<Running>,
    ) -> crate::Result<Option<Self>> {
        // An agent is listed before it looks for tools, so one of the two sees the other.
        let about = About::of_tool(place.resolved_dirs());
        let (listing, socket) = listen(&about).ok().unzip();
        let (dirs, place) = (place.resolved_dirs(), place.clone());
        let is_wanted = move || (place.agents().iter()).any(|it| !others.contains(it));
        if is_wanted() {
            return Ok(None);
        }
        let channel = Channel::from(FileChannel::open_with(config)?);
        let (offer, held) = (Offer::default(), Held::new(dirs, channel.clone()));
        offer.publish(move || vec![held.clone()]);
        let holding = Arc::new(Holding {
            server: Server::new(offer.clone()),
            open: Mutex::new(Some((channel, listing))),
        });
        let shared = Arc::clone(&holding);
        let thread = std::thread::Builder::new().name("host".into());
        if let Err(error) = thread.spawn(move || shared.serve(socket.as_ref(), is_wanted)) {
            tracing::warn!("cannot start a thread, so the channel is not shared: {error}");
            holding.open.lock().iter_mut().for_each(|it| it.1 = None);
        }
        Ok(Some(Self { offer, holding }))
    }

    pub fn close(&self) -> crate::Result<()> {
        self.holding.close()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.holding.close_or_warn();
    }
}

impl Holding {
    fn serve(&self, socket: Option<&Socket>, is_wanted: impl Fn() -> bool) {
        while self.open.lock().is_some() && !is_wanted() {
            match socket.map(|it| it.accept(LOOK_INTERVAL)) {
                Some(Some(Client::Requests(stream))) => self.server.serve(stream),
                Some(_) => {}
                None => std::thread::sleep(LOOK_INTERVAL),
            }
        }
        self.close_or_warn();
    }

    fn close(&self) -> crate::Result<()> {
        let mut open = self.open.lock();
        let Some((channel, _listing)) = open.take() else {
            return Ok(());
        };
        self.server.close();
        channel.close()
    }

    fn close_or_warn(&self) {
        if let Err(error) = self.close() {
            tracing::warn!("{error}");
        }
    }
}

/// Gives the tools that hold the plan's channels time to let go. The agent must be listed.
pub(in crate::agent) fn wait_for_tools(plan: &Plan) {
    let (about, disk, start) = (About::of_agent(plan), &plan.state.disk, Instant::now());
    let dirs: Vec<PathBuf> = about.claimed_dirs();
    let is_locked = |dir: &PathBuf| {
        let is_held = |error: std::io::Error| error.kind() == std::io::ErrorKind::WouldBlock;
        dir.join(LOCK_FILE).exists() && disk.lock(dir).is_err_and(is_held)
    };
    while start.elapsed() < TOOL_WAIT && !Running::tools_in(&dirs).is_empty()
        || start.elapsed() < LOCK_WAIT && dirs.iter().any(is_locked)
    {
        std::thread::sleep(LOOK_INTERVAL / 10);
    }
}

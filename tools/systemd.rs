//! Notices to systemd, for a unit with `Type=notify`. Without `NOTIFY_SOCKET` they do nothing.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::{Once, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use penstock::internal::agent::{Agent, Notice};
use sd_notify::NotifyState;

/// How often a long start or reload asks for more time, and how much it asks for.
const EXTENSION_INTERVAL: Duration = Duration::from_secs(1);
const EXTENSION_MICROS: u32 = 30_000_000;
/// How long a manager that does not read may hold up a notice.
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

/// Once set, the end of a reload must not say that the agent is ready.
static IS_STOPPING: Mutex<bool> = Mutex::new(false);

/// Has the agent's supervisor say when it is ready and stopping, and feed the watchdog.
pub fn follow(agent: &mut Agent) {
    let watchdog = sd_notify::watchdog_enabled();
    let heartbeat = watchdog.map_or(Duration::MAX, |timeout| {
        (timeout / 3).max(Duration::from_millis(1))
    });
    agent.notify(heartbeat, move |notice| match notice {
        Notice::Ready => ready("running"),
        Notice::Alive if watchdog.is_some() => send(&[NotifyState::Watchdog]),
        Notice::Alive => {}
        Notice::Stopping => {
            *IS_STOPPING.lock() = true;
            send(&[NotifyState::Stopping, NotifyState::Status("stopping")]);
        }
    });
}

pub fn reloading() {
    let mut states = vec![NotifyState::Reloading, NotifyState::Status("reloading")];
    states.extend(NotifyState::monotonic_usec_now());
    send_unless_stopping(&states);
}

/// `status` must be one line, and free of secrets.
pub fn ready(status: &str) {
    send_unless_stopping(&[NotifyState::Ready, NotifyState::Status(status)]);
}

/// Runs `work`, and keeps the timeout of a start or reload from passing meanwhile.
pub fn with_more_time<T>(work: impl FnOnce() -> T) -> T {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return work();
    }
    std::thread::scope(|scope| {
        let (_is_working, done) = mpsc::channel::<()>();
        let extend = move || {
            while done.recv_timeout(EXTENSION_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                send_unless_stopping(&[NotifyState::ExtendTimeoutUsec(EXTENSION_MICROS)]);
            }
        };
        // Without a thread, the unit's own timeout applies.
        let _ = std::thread::Builder::new()
            .name("systemd".into())
            .spawn_scoped(scope, extend);
        work()
    })
}

fn send_unless_stopping(states: &[NotifyState<'_>]) {
    let is_stopping = IS_STOPPING.lock();
    if !*is_stopping {
        send(states);
    }
}

fn send(states: &[NotifyState<'_>]) {
    static WARNING: Once = Once::new();
    if let Err(error) = notify(states) {
        WARNING.call_once(|| tracing::warn!("cannot send notices to NOTIFY_SOCKET: {error}"));
    }
}

/// `sd_notify::notify` takes an abstract address for a path, and may block for ever.
fn notify(states: &[NotifyState<'_>]) -> io::Result<()> {
    let Some(address) = std::env::var_os("NOTIFY_SOCKET") else {
        return Ok(());
    };
    let address = match address.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(&address)?,
    };
    let notice: String = states.iter().map(|state| format!("{state}\n")).collect();
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(SEND_TIMEOUT))?;
    socket.send_to_addr(notice.as_bytes(), &address).map(drop)
}

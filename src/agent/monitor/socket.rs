//! The private socket of `penstock status`, and finding those of running agents.
//!
//! Each agent has a directory of its own in a run directory that only its user can enter. It holds
//! that directory's lock while it runs, so a stale one is known without connecting to it. The socket
//! takes no request: it answers each connection with one [`Overview`].

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::agent::State;
use crate::agent::metrics::Overview;
use crate::config::paths::resolved;

/// Names the only run directory to use.
const VARIABLE: &str = "PENSTOCK_RUN_DIR";
/// What a service manager makes for the agent.
const SYSTEM_DIR: &str = "/run/penstock";
/// Not `$TMPDIR`, which a service and a shell seldom share.
const SHARED_DIR: &str = "/tmp";
const USER_DIR_PREFIX: &str = "penstock-";
const AGENT_DIR_PREFIX: &str = "agent-";
const SOCKET: &str = "socket";
const ABOUT: &str = "about";

/// A socket's path has room for 107 bytes.
const LONGEST_PATH: usize = 100;
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_BYTES: u64 = 64 << 20;

/// Which agent a socket belongs to. Paths need not be UTF-8.
#[derive(Serialize, Deserialize)]
struct About {
    agent: String,
    pid: u32,
    files: Vec<OsString>,
    state_dir: OsString,
}

/// An agent's own directory. Dropping it removes it.
pub(super) struct Listing {
    _dir: TempDir,
    _lock: File,
}

pub(super) struct Socket(UnixListener);

/// Listens in the first run directory that will do.
pub(super) fn listen(agent: &str, state: &State) -> anyhow::Result<(Listing, Socket)> {
    let about = serde_json::to_vec(&About {
        agent: agent.into(),
        pid: std::process::id(),
        files: state.files().map(OsString::from).collect(),
        state_dir: state.dir().into(),
    })?;
    let mut failure = anyhow!("there is no run directory");
    for dir in run_dirs(Some(state.dir())) {
        // Only the service manager makes this one.
        if dir == Path::new(SYSTEM_DIR) && !dir.exists() {
            continue;
        }
        match listen_in(&dir, &about) {
            Ok(listening) => return Ok(listening),
            Err(error) => failure = anyhow!("cannot use {dir:?}: {error}"),
        }
    }
    Err(anyhow!(
        "{failure}; set {VARIABLE} to a directory of this user's"
    ))
}

fn listen_in(run_dir: &Path, about: &[u8]) -> io::Result<(Listing, Socket)> {
    (DirBuilder::new().recursive(true).mode(0o700)).create(run_dir)?;
    if owner(run_dir) != Some(user()) {
        return Err(io::Error::other("it is a link, or others may write to it"));
    }
    for dir in agent_dirs(run_dir) {
        if let Some(_lock) = lock_if_stale(&dir) {
            // What cannot be removed is still known to be stale.
            let _ = fs::remove_dir_all(&dir);
        }
    }
    let dir = (tempfile::Builder::new().prefix(AGENT_DIR_PREFIX))
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(run_dir)?;
    let lock = File::open(dir.path())?;
    lock.lock()?;
    fs::write(dir.path().join(ABOUT), about)?;
    let listener = UnixListener::bind(socket_path(dir.path(), &lock))?;
    fs::set_permissions(dir.path().join(SOCKET), Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    let listing = Listing {
        _dir: dir,
        _lock: lock,
    };
    Ok((listing, Socket(listener)))
}

impl Socket {
    /// Waits up to `timeout` for a client.
    pub fn accept(&self, timeout: Duration) -> Option<UnixStream> {
        let timeout = Timespec::try_from(timeout).ok()?;
        let mut ready = [PollFd::new(&self.0, PollFlags::IN)];
        poll(&mut ready, Some(&timeout)).ok().filter(|&n| n > 0)?;
        // Without a free descriptor, the client would wake this thread again at once.
        let pause = |_: &io::Error| std::thread::sleep(Duration::from_millis(100));
        Some(self.0.accept().inspect_err(pause).ok()?.0)
    }
}

pub(super) fn answer(mut client: UnixStream, overview: &Overview) -> io::Result<()> {
    client.set_write_timeout(Some(WRITE_TIMEOUT))?;
    client.write_all(&serde_json::to_vec(overview)?)
}

/// What is known of the agents to find. An agent must fit all of it.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// Its name.
    pub name: Option<String>,
    /// Some of its configuration files.
    pub files: Vec<PathBuf>,
    /// Its state directory.
    pub state_dir: Option<PathBuf>,
}

/// An agent that runs on this machine.
pub struct Running {
    dir: PathBuf,
    about: About,
}

impl Wanted {
    /// This user's agents, or for root everyone's, by name.
    pub fn find(&self) -> Vec<Running> {
        let mut dirs = run_dirs(self.state_dir.as_deref());
        if std::env::var_os(VARIABLE).is_none() {
            dirs.extend(entries(&State::default_parent(), "").map(|state| state.join("run")));
            if user() == 0 {
                dirs.extend(entries(Path::new(SHARED_DIR), USER_DIR_PREFIX));
            }
        }
        dirs.retain(|dir| owner(dir).is_some_and(|owner| owner == user() || user() == 0));
        let mut dirs: Vec<_> = dirs.iter().flat_map(fs::canonicalize).collect();
        dirs.sort();
        dirs.dedup();
        let read = |dir: PathBuf| {
            let about = serde_json::from_slice(&read_small_file(&dir.join(ABOUT))?).ok()?;
            let is_running = dir.join(SOCKET).exists() && lock_if_stale(&dir).is_none();
            (self.fits(&about) && is_running).then_some(Running { dir, about })
        };
        let found = dirs.iter().flat_map(|dir| agent_dirs(dir));
        let mut found: Vec<_> = found.filter_map(read).collect();
        found.sort_by_key(|running| (running.about.agent.clone(), running.about.pid));
        found
    }

    fn fits(&self, about: &About) -> bool {
        let is_same = |a: &Path, b: &OsString| resolved(a) == resolved(Path::new(b));
        let has = |file: &PathBuf| about.files.iter().any(|known| is_same(file, known));
        self.name.as_ref().is_none_or(|name| *name == about.agent)
            && self.files.iter().all(has)
            && (self.state_dir.as_ref()).is_none_or(|dir| is_same(dir, &about.state_dir))
    }
}

impl Running {
    /// Its process.
    pub fn pid(&self) -> u32 {
        self.about.pid
    }

    /// Asks it how it is doing. `None` if it has stopped meanwhile.
    pub fn overview(&self) -> anyhow::Result<Option<Overview>> {
        let ask = || {
            let socket = UnixStream::connect(socket_path(&self.dir, &File::open(&self.dir)?))?;
            socket.set_read_timeout(Some(READ_TIMEOUT))?;
            let mut answer = Vec::new();
            socket.take(ANSWER_BYTES).read_to_end(&mut answer)?;
            io::Result::Ok(answer)
        };
        let About { agent, pid, .. } = &self.about;
        use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotFound, WouldBlock};
        match ask() {
            Err(error)
                if matches!(error.kind(), ConnectionRefused | ConnectionReset | NotFound) =>
            {
                Ok(None)
            }
            Err(error) if error.kind() == WouldBlock => Err(anyhow!(
                "agent {agent} (process {pid}) did not answer within {} seconds; is it suspended?",
                READ_TIMEOUT.as_secs()
            )),
            Ok(answer) if answer.is_empty() => Ok(None),
            answer => answer
                .and_then(|answer| Ok(Some(serde_json::from_slice(&answer)?)))
                .with_context(|| format!("agent {agent} (process {pid}) does not answer")),
        }
    }
}

/// In order of preference.
fn run_dirs(state_dir: Option<&Path>) -> Vec<PathBuf> {
    if let Some(dir) = std::env::var_os(VARIABLE) {
        return vec![dir.into()];
    }
    let of_user = Path::new(SHARED_DIR).join(format!("{USER_DIR_PREFIX}{}", user()));
    let in_state = state_dir.map(|dir| dir.join("run"));
    [SYSTEM_DIR.into(), of_user]
        .into_iter()
        .chain(in_state)
        .collect()
}

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The owner of a real directory that nobody else can write to.
fn owner(dir: &Path) -> Option<u32> {
    let found = fs::symlink_metadata(dir).ok()?;
    (found.is_dir() && found.mode() & 0o022 == 0).then(|| found.uid())
}

fn entries(dir: &Path, prefix: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
}

fn agent_dirs(run_dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(run_dir, AGENT_DIR_PREFIX).filter(|dir| owner(dir).is_some())
}

/// An agent makes its socket only once it has the lock. Those who look share it.
fn lock_if_stale(dir: &Path) -> Option<File> {
    let lock = File::open(dir).ok()?;
    (dir.join(SOCKET).exists() && lock.try_lock_shared().is_ok()).then_some(lock)
}

/// Root reads other users' directories, where it could be anything.
fn read_small_file(path: &Path) -> Option<Vec<u8>> {
    crate::disk::os().read(path, 1 << 20).ok()
}

fn socket_path(dir: &Path, opened: &File) -> PathBuf {
    let path = dir.join(SOCKET);
    match path.as_os_str().len() {
        ..=LONGEST_PATH => path,
        _ => format!("/proc/self/fd/{}/{SOCKET}", opened.as_raw_fd()).into(),
    }
}

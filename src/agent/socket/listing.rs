//! Where a process listens, and finding those that do.
//!
//! Each has a directory of its own in a run directory that only its user can enter. It holds that
//! directory's lock while it runs, so a stale one is known without connecting to it. One socket there
//! answers each connection with an [`Overview`], in every release. The other takes requests.

use std::ffi::OsString;
use std::fmt;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::wire::PROTOCOL;
use crate::agent::metrics::Overview;
use crate::agent::{Plan, State};
use crate::config::paths::resolved;

/// Names the only run directory to use.
const VARIABLE: &str = "PENSTOCK_RUN_DIR";
/// What a service manager makes for the agent.
const SYSTEM_DIR: &str = "/run/penstock";
/// Not `$TMPDIR`, which a service and a shell seldom share.
const SHARED_DIR: &str = "/tmp";
const USER_DIR_PREFIX: &str = "penstock-";
const AGENT_DIR_PREFIX: &str = "agent-";
const TOOL_DIR_PREFIX: &str = "tool-";
const REQUESTS: &str = "requests";
const SOCKET: &str = "socket";
const ABOUT: &str = "about";

/// A socket's path has room for 107 bytes.
const LONGEST_PATH: usize = 100;
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_BYTES: u64 = 64 << 20;

/// Which process a socket belongs to. Paths need not be UTF-8.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::agent) struct About {
    /// Empty for a tool.
    pub(super) agent: String,
    pid: u32,
    files: Vec<OsString>,
    state_dir: OsString,
    pub(super) protocol: u32,
    /// The agent's own directory, which has its manifest.
    pub(super) home: OsString,
    /// The channels that it started with, and their directories.
    pub(super) channels: Vec<String>,
    pub(super) dirs: Vec<OsString>,
}

impl About {
    pub fn of_agent(plan: &Plan) -> Self {
        Self {
            agent: plan.agent().into(),
            files: plan.state.files().map(OsString::from).collect(),
            state_dir: plan.state.dir().into(),
            home: resolved(&plan.state.own_dir()).into(),
            channels: plan.channels.iter().map(|it| it.name.clone()).collect(),
            ..Self::of_tool(plan.directories.owners.keys().cloned().collect())
        }
    }

    pub(super) fn of_tool(dirs: Vec<PathBuf>) -> Self {
        Self {
            pid: std::process::id(),
            protocol: PROTOCOL,
            dirs: dirs.into_iter().map(OsString::from).collect(),
            ..Self::default()
        }
    }
}

/// A process's own directory. Dropping it removes it.
pub(in crate::agent) struct Listing {
    _dir: TempDir,
    _lock: File,
}

pub(in crate::agent) struct Socket {
    status: UnixListener,
    requests: UnixListener,
}

pub(in crate::agent) enum Client {
    Status(UnixStream),
    Requests(UnixStream),
}

/// Listens in the first run directory that will do.
pub(in crate::agent) fn listen(about: &About) -> anyhow::Result<(Listing, Socket)> {
    let (prefix, state_dir) = match &*about.agent {
        "" => (TOOL_DIR_PREFIX, None),
        _ => (AGENT_DIR_PREFIX, Some(Path::new(&about.state_dir))),
    };
    let about = serde_json::to_vec(about)?;
    let mut failure = anyhow!("there is no run directory");
    for dir in run_dirs(state_dir) {
        // Only the service manager makes this one.
        if dir == Path::new(SYSTEM_DIR) && !dir.exists() {
            continue;
        }
        match listen_in(&dir, prefix, &about) {
            Ok(listening) => return Ok(listening),
            Err(error) => failure = anyhow!("cannot use {dir:?}: {error}"),
        }
    }
    Err(anyhow!(
        "{failure}; set {VARIABLE} to a directory of this user's"
    ))
}

fn listen_in(run_dir: &Path, prefix: &str, about: &[u8]) -> io::Result<(Listing, Socket)> {
    (DirBuilder::new().recursive(true).mode(0o700)).create(run_dir)?;
    if owner(run_dir) != Some(user()) {
        return Err(io::Error::other("it is a link, or others may write to it"));
    }
    for dir in listed(run_dir, AGENT_DIR_PREFIX).chain(listed(run_dir, TOOL_DIR_PREFIX)) {
        if let Some(_lock) = lock_if_stale(&dir) {
            // What cannot be removed is still known to be stale.
            let _ = fs::remove_dir_all(&dir);
        }
    }
    let dir = (tempfile::Builder::new().prefix(prefix))
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(run_dir)?;
    let lock = File::open(dir.path())?;
    lock.lock()?;
    fs::write(dir.path().join(ABOUT), about)?;
    let bind = |name| {
        let listener = UnixListener::bind(socket_path(dir.path(), &lock, name))?;
        fs::set_permissions(dir.path().join(name), Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true).map(|()| listener)
    };
    let (requests, status) = (bind(REQUESTS)?, bind(SOCKET)?);
    let listing = Listing {
        _dir: dir,
        _lock: lock,
    };
    Ok((listing, Socket { status, requests }))
}

impl Socket {
    /// Waits up to `timeout` for a client.
    pub fn accept(&self, timeout: Duration) -> Option<Client> {
        let timeout = Timespec::try_from(timeout).ok()?;
        let mut ready = [&self.status, &self.requests].map(|it| PollFd::new(it, PollFlags::IN));
        poll(&mut ready, Some(&timeout)).ok().filter(|&n| n > 0)?;
        // Without a free descriptor, the client would wake this thread again at once.
        let pause = |_: &io::Error| std::thread::sleep(Duration::from_millis(100));
        let accept = |from: &UnixListener| Some(from.accept().inspect_err(pause).ok()?.0);
        match ready[1].revents().is_empty() {
            true => accept(&self.status).map(Client::Status),
            false => accept(&self.requests).map(Client::Requests),
        }
    }
}

/// Waits up to `timeout` until a read would not block.
pub fn is_readable(input: impl AsFd, timeout: Duration) -> bool {
    let (mut ready, timeout) = (
        [PollFd::new(&input, PollFlags::IN)],
        timeout.try_into().ok(),
    );
    rustix::io::retry_on_intr(|| poll(&mut ready, timeout.as_ref())) != Ok(0)
}

pub(super) fn has_ended(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotFound};
    matches!(error.kind(), ConnectionRefused | ConnectionReset | NotFound)
}

pub(in crate::agent) fn answer(mut client: UnixStream, overview: &Overview) -> io::Result<()> {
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

/// An agent, or a tool that holds a channel, that runs on this machine.
pub struct Running {
    dir: PathBuf,
    pub(super) about: About,
    is_own: bool,
}

impl Wanted {
    /// This user's agents, or for root everyone's, by name.
    pub fn find(&self) -> Vec<Running> {
        let mut found = Running::agents(self.state_dir.as_deref());
        found.retain(|it| self.fits(&it.about));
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

impl PartialEq for Running {
    fn eq(&self, other: &Self) -> bool {
        self.dir == other.dir
    }
}

impl fmt::Display for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.about.agent {
            "" => write!(f, "the tool with process {}", self.about.pid),
            agent => write!(f, "agent {agent} (process {})", self.about.pid),
        }
    }
}

impl Running {
    pub(super) fn agents(state_dir: Option<&Path>) -> Vec<Self> {
        Self::all(state_dir, AGENT_DIR_PREFIX)
    }

    /// This user's other tools that hold any of `dirs`.
    pub(super) fn tools_in(dirs: &[PathBuf]) -> Vec<Self> {
        let mut tools = Self::all(None, TOOL_DIR_PREFIX);
        let holds_any = |it: &Self| it.about.dirs.iter().any(|it| dirs.contains(&it.into()));
        tools.retain(|it| it.is_own && it.pid() != std::process::id() && holds_any(it));
        tools
    }

    fn all(state_dir: Option<&Path>, prefix: &'static str) -> Vec<Self> {
        let mut dirs = run_dirs(state_dir);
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
            let is_own = owner(&dir) == Some(user());
            is_running.then_some(Self { dir, about, is_own })
        };
        let found = dirs.iter().flat_map(|dir| listed(dir, prefix));
        let mut found: Vec<_> = found.filter_map(read).collect();
        found.sort_by_key(|running| (running.about.agent.clone(), running.about.pid));
        found
    }

    /// Whether it runs as this user. Root sees the others too.
    pub(super) fn is_own(&self) -> bool {
        self.is_own
    }

    fn connect(&self, name: &str) -> io::Result<UnixStream> {
        UnixStream::connect(socket_path(&self.dir, &File::open(&self.dir)?, name))
    }

    pub(super) fn connect_for_requests(&self) -> io::Result<UnixStream> {
        self.connect(REQUESTS)
    }

    /// Its process.
    pub fn pid(&self) -> u32 {
        self.about.pid
    }

    /// What it says of itself. `None` if it has stopped meanwhile.
    pub(super) fn ask_overview(&self) -> anyhow::Result<Option<Overview>> {
        let ask = || {
            let socket = self.connect(SOCKET)?;
            socket.set_read_timeout(Some(READ_TIMEOUT))?;
            let mut answer = Vec::new();
            socket.take(ANSWER_BYTES).read_to_end(&mut answer)?;
            io::Result::Ok(answer)
        };
        match ask() {
            Err(error) if has_ended(&error) => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(anyhow!(
                "{self} did not answer within {} seconds; is it suspended?",
                READ_TIMEOUT.as_secs()
            )),
            Ok(answer) if answer.is_empty() => Ok(None),
            answer => answer
                .and_then(|answer| Ok(Some(serde_json::from_slice(&answer)?)))
                .with_context(|| format!("{self} does not answer")),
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

pub(super) fn entries(dir: &Path, prefix: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
}

fn listed(run_dir: &Path, prefix: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    entries(run_dir, prefix).filter(|dir| owner(dir).is_some())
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

fn socket_path(dir: &Path, opened: &File, name: &str) -> PathBuf {
    let path = dir.join(name);
    match path.as_os_str().len() {
        ..=LONGEST_PATH => path,
        _ => format!("/proc/self/fd/{}/{name}", opened.as_raw_fd()).into(),
    }
}

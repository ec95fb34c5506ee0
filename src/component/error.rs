//! Failures as values. Health, retries and remedies follow from the kind, never from the text.

use std::io;

use rustix::io::Errno;

use crate::{channel, disk};

/// Why a component fails, in terms that reveal no path, address or secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The host's name does not resolve.
    UnknownHost,
    /// The connection was refused, or it broke.
    Unreachable,
    /// No answer came in time.
    Timeout,
    /// The TLS handshake failed.
    Tls,
    /// The credentials were refused, or do not permit this.
    Unauthorized,
    /// The other side answers that it cannot serve now.
    Unavailable,
    /// The other side refuses every request.
    Rejected,
    /// The other side's answer makes no sense.
    Protocol,
    /// A path, topic or bucket does not exist.
    NotFound,
    /// The operating system denies access to a file.
    PermissionDenied,
    /// A disk has too little space.
    DiskFull,
    /// A file system is mounted read-only.
    ReadOnly,
    /// A disk reports an I/O error.
    DiskError,
    /// A disk does not answer.
    DiskHung,
    /// A channel has no room.
    ChannelFull,
    /// A port is taken.
    AddressInUse,
    /// This machine does not have the address to listen on.
    AddressUnavailable,
    /// A limit on inotify's instances or watches is reached.
    WatchLimit,
    /// A limit on open files, threads or memory is reached.
    ResourceLimit,
    /// The input cannot be read.
    BadInput,
    /// A program that the component runs has ended.
    ProgramEnded,
    /// None of the above.
    #[serde(other)]
    Other,
}

/// A failure with a kind. It may be any link in the chain of an [`anyhow::Error`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// Its kind.
    pub kind: ErrorKind,
    /// What happened, for the log and `penstock status`.
    pub message: String,
}

impl ErrorKind {
    /// A failure of this kind.
    pub fn error(self, message: impl std::fmt::Display) -> Error {
        Error {
            kind: self,
            message: format!("{message:#}"),
        }
    }

    /// The kind of the outermost link in the chain that has one.
    pub fn of(error: &anyhow::Error) -> Self {
        // This also finds one that was added as a context.
        let own = error.downcast_ref::<Error>().map(|it| it.kind);
        let mut kinds = own.into_iter().chain(error.chain().map(Self::of_link));
        kinds.find(|&it| it != Self::Other).unwrap_or(Self::Other)
    }

    fn of_link(error: &(dyn std::error::Error + 'static)) -> Self {
        #[cfg(feature = "net")]
        if error.is::<rustls::Error>() {
            return Self::Tls;
        }
        if let Some(error) = error.downcast_ref::<Error>() {
            error.kind
        } else if let Some(error) = error.downcast_ref::<io::Error>() {
            Self::of_io(error)
        } else if let Some(&errno) = error.downcast_ref::<Errno>() {
            Self::of_io(&errno.into())
        } else if let Some(error) = error.downcast_ref::<disk::Error>() {
            Self::of_io(&error.cause)
        } else if let Some(error) = error.downcast_ref::<channel::Error>() {
            Self::of_channel(error)
        } else {
            Self::Other
        }
    }

    /// The kind of an I/O error, or of the error that it wraps.
    pub fn of_io(error: &io::Error) -> Self {
        use io::ErrorKind as Io;
        let inner = error.get_ref().map(|it| Self::of_link(it));
        if let Some(kind) = inner.filter(|&it| it != Self::Other) {
            return kind;
        }
        match (error.kind(), Errno::from_io_error(error)) {
            (Io::StorageFull | Io::QuotaExceeded, _) => Self::DiskFull,
            (Io::PermissionDenied, _) => Self::PermissionDenied,
            (Io::ReadOnlyFilesystem, _) => Self::ReadOnly,
            (Io::NotFound | Io::NotADirectory, _) => Self::NotFound,
            (Io::TimedOut, _) => Self::Timeout,
            (Io::AddrInUse, _) => Self::AddressInUse,
            (Io::AddrNotAvailable, _) => Self::AddressUnavailable,
            (
                Io::ConnectionRefused
                | Io::ConnectionReset
                | Io::ConnectionAborted
                | Io::NotConnected,
                _,
            )
            | (
                Io::HostUnreachable | Io::NetworkUnreachable | Io::NetworkDown | Io::BrokenPipe,
                _,
            ) => Self::Unreachable,
            (Io::OutOfMemory, _) | (_, Some(Errno::MFILE | Errno::NFILE | Errno::AGAIN)) => {
                Self::ResourceLimit
            }
            (_, Some(Errno::IO)) => Self::DiskError,
            _ => Self::Other,
        }
    }

    /// The kind of a channel's error.
    pub fn of_channel(error: &channel::Error) -> Self {
        match error {
            channel::Error::Full { .. } => Self::ChannelFull,
            channel::Error::DiskFull { .. } => Self::DiskFull,
            channel::Error::Io(error) | channel::Error::CommitUnknown(error) => {
                Self::of_io(&error.cause)
            }
            _ => Self::Other,
        }
    }

    /// The cause in a few words. The network may see it.
    pub fn cause(self) -> &'static str {
        self.texts().0
    }

    /// What to do about it. The network may see it.
    pub fn remedy(self) -> Option<&'static str> {
        Some(self.texts().1).filter(|it| !it.is_empty())
    }

    // As a table, this reads better than with a line for each text.
    #[rustfmt::skip]
    fn texts(self) -> (&'static str, &'static str) {
        match self {
            Self::UnknownHost => ("the host's name does not resolve", "check the host name, and this machine's DNS"),
            Self::Unreachable => ("the connection was refused, or it broke", "start the receiver, or correct its host and port"),
            Self::Timeout => ("no answer came in time", "check the network and the load on the other side, or raise the timeout"),
            Self::Tls => ("the TLS handshake failed", "check the other side's certificate against the truststore, the host name and the date"),
            Self::Unauthorized => ("the credentials were refused", "correct the credentials, or what they permit"),
            Self::Unavailable => ("the other side cannot serve now", "look at the other side's load and log; for an agent, at its channels and sinks"),
            Self::Rejected => ("the other side refuses every request", "check the address and the format against what the other side expects"),
            Self::Protocol => ("the other side's answer makes no sense", "check the port, and that both sides agree on the protocol, TLS and compression"),
            Self::NotFound => ("a path, topic or bucket does not exist", "check the path or name, and that its disk is mounted"),
            Self::PermissionDenied => ("access is denied", "give the agent's user access to it"),
            Self::DiskFull => ("a disk has too little free space", "free some space on that disk; a running agent then goes on by itself"),
            Self::ReadOnly => ("a file system is read-only", "mount that file system for writing, or choose another path; under systemd, add the directory to ReadWritePaths with `systemctl edit penstock`"),
            Self::DiskError => ("a disk reports an I/O error", "look for disk errors in the kernel's log"),
            Self::DiskHung => ("a disk does not answer", "check that disk or its file server, and the kernel's log; the agent goes on when it answers"),
            Self::ChannelFull => ("the channel is full", "see to that channel's sinks, or raise its capacity"),
            Self::AddressInUse => ("the port is taken", "stop whatever else listens there, or choose another port"),
            Self::AddressUnavailable => ("this machine does not have that address", "use an address that this machine has"),
            Self::WatchLimit => ("a limit on inotify is reached", "raise fs.inotify.max_user_instances and fs.inotify.max_user_watches with sysctl"),
            Self::ResourceLimit => ("a limit on open files, threads or memory is reached", "raise the limit on open files, threads or memory"),
            Self::BadInput => ("the input cannot be read", "correct the source's settings, or repair or remove that input"),
            Self::ProgramEnded => ("its program has ended", "mend the command and restart the agent, or set `restart = true` on a source and reload; `logStdErr = true` logs what its command says"),
            Self::Other => ("an error occurred", ""),
        }
    }
}

impl From<&anyhow::Error> for Error {
    fn from(error: &anyhow::Error) -> Self {
        ErrorKind::of(error).error(error)
    }
}

//! Failures as values. Health, retries and remedies follow from the kind, never from the text.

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
    /// A limit on open files, threads or memory is reached.
    ResourceLimit,
    /// The input cannot be read.
    BadInput,
    /// A program that the component runs has ended.
    ProgramEnded,
    /// None of the above.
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
}

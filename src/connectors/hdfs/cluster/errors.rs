//! The client's errors, with their kinds.

use std::io::{self, ErrorKind as Io};

use hdfs_native::HdfsError;

use crate::component::ErrorKind;

/// The error, without the stack trace that the NameNode sends.
pub(super) fn io_error(error: HdfsError) -> io::Error {
    use HdfsError::*;
    let (io, kind) = match &error {
        FileNotFound(_) => (Io::NotFound, ErrorKind::NotFound),
        AlreadyExists(_) => (Io::AlreadyExists, ErrorKind::Other),
        // The NameNode has no class for a path below a file.
        PermissionDenied(text) | RPCError(_, text)
            if text
                .lines()
                .next()
                .is_some_and(|it| it.contains("(is not a directory)")) =>
        {
            (Io::NotADirectory, ErrorKind::NotFound)
        }
        PermissionDenied(_) => (Io::PermissionDenied, ErrorKind::PermissionDenied),
        InvalidPath(_) => (Io::InvalidFilename, ErrorKind::Rejected),
        RPCError(class, _) | FatalRPCError(class, _) => of_exception(class),
        // These say nothing of a path, so they get no kind that would blame one.
        NoSASLMechanism | SASLError(_) | GSSAPIError(..) => (Io::Other, ErrorKind::Unauthorized),
        IOError(cause) => match ErrorKind::of_io(cause) {
            ErrorKind::Other => (Io::Other, ErrorKind::Unreachable),
            kind => (Io::Other, kind),
        },
        LookupError(_) => (Io::Other, ErrorKind::UnknownHost),
        DataTransferError(_) | BlocksNotFound(_) => (Io::Other, ErrorKind::Unavailable),
        InvalidRPCResponse(_) | ChecksumError => (Io::Other, ErrorKind::Protocol),
        _ => (Io::Other, ErrorKind::Other),
    };
    let text = match error {
        NoSASLMechanism => {
            "the Kerberos login failed; check `hdfs.kerberosPrincipal`, its keytab, \
                            and that libgssapi_krb5 is installed and can reach the KDC"
                .into()
        }
        error => error.to_string(),
    };
    io::Error::new(io, kind.error(text.lines().next().unwrap_or_default()))
}

fn of_exception(class: &str) -> (Io, ErrorKind) {
    match class.rsplit(['.', '$']).next().unwrap_or(class) {
        "ParentNotDirectoryException" => (Io::NotADirectory, ErrorKind::NotFound),
        "InvalidPathException" | "PathComponentTooLongException" => {
            (Io::InvalidFilename, ErrorKind::Rejected)
        }
        "NSQuotaExceededException"
        | "DSQuotaExceededException"
        | "QuotaByStorageTypeExceededException"
        | "MaxDirectoryItemsExceededException" => (Io::QuotaExceeded, ErrorKind::DiskFull),
        "AccessControlException" | "AuthorizationException" | "InvalidToken" | "SaslException" => {
            (Io::Other, ErrorKind::Unauthorized)
        }
        // A plain one is the NameNode's word for having too few DataNodes.
        "StandbyException" | "SafeModeException" | "RetriableException" | "IOException" => {
            (Io::Other, ErrorKind::Unavailable)
        }
        _ => (Io::Other, ErrorKind::Other),
    }
}

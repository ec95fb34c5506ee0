//! What to do about the errors that operators meet most.

use rustix::io::Errno;

/// Advice for an error, by the system's error number in its text, or by what a peer answered.
/// It works on text because that is what reaches a log, also from libraries. Only advice rests on it.
pub fn remedy(error: &str) -> Option<&'static str> {
    let number = error.rsplit_once("(os error ").and_then(|(_, rest)| {
        let number = rest.split_once(')')?.0.parse().ok()?;
        (1..4096).contains(&number).then_some(number)
    });
    let by_number = number.and_then(|number| of_system(Errno::from_raw_os_error(number)));
    by_number.or_else(|| {
        let found = BY_PHRASE.iter().find(|(phrase, _)| error.contains(phrase));
        found.map(|(_, remedy)| *remedy)
    })
}

const FREE_SPACE: &str = "free some space on that disk; a running agent then goes on by itself";
const READ_ONLY: &str = "mount that file system for writing, or choose another path; under \
    systemd, add the directory to ReadWritePaths with `systemctl edit penstock`";
const SLOW_PEER: &str = "check the network and the load on the other side, or raise the timeout";
const CREDENTIALS: &str = "correct the credentials, or what they permit";

const BY_PHRASE: &[(&str, &str)] = &[
    ("puts are refused", FREE_SPACE),
    (
        "is not run again",
        "mend the command and restart the agent, or set `restart = true` and reload; \
         `logStdErr = true` logs what the command says",
    ),
    ("no answer within", SLOW_PEER),
    ("timed out", SLOW_PEER),
    ("401 Unauthorized", CREDENTIALS),
    ("403 Forbidden", CREDENTIALS),
    (
        "failed to lookup address",
        "check the host name, and this machine's DNS",
    ),
    (
        "invalid peer certificate",
        "check the other side's certificate against the truststore, the host name and the date",
    ),
    (
        "the receiver answered FAILED",
        "look at the receiving agent's channels and sinks",
    ),
];

fn of_system(error: Errno) -> Option<&'static str> {
    Some(match error {
        Errno::NOSPC | Errno::DQUOT => FREE_SPACE,
        Errno::ACCESS | Errno::PERM => "give the agent's user access to it",
        Errno::ROFS => READ_ONLY,
        Errno::NOENT | Errno::NOTDIR => "check the path, and that its disk is mounted",
        Errno::MFILE | Errno::NFILE => "raise the limit on open files",
        Errno::IO => "look for disk errors in the kernel's log",
        Errno::CONNREFUSED => "start the receiver, or correct its host and port",
        Errno::HOSTUNREACH | Errno::NETUNREACH => "check the route and the firewalls on the way",
        Errno::TIMEDOUT => SLOW_PEER,
        Errno::ADDRINUSE => "stop whatever else listens there, or choose another port",
        Errno::ADDRNOTAVAIL => "use an address that this machine has",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advice_follows_the_error_number_and_is_left_out_when_there_is_none() {
        let full = std::io::Error::from(Errno::NOSPC);
        assert_eq!(remedy(&format!("cannot write: {full}")), Some(FREE_SPACE));
        let read_only = std::io::Error::from(Errno::ROFS).to_string();
        assert!(remedy(&read_only).unwrap().contains("ReadWritePaths"));
        for text in [
            "",
            "(os error ",
            "(os error 0)",
            "(os error -1)",
            "(os error 99999)",
        ] {
            assert_eq!(remedy(text), None, "{text}");
        }
    }
}

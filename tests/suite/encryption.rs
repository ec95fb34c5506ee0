//! Encrypted and compressed channels, through the agent and the tools.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use penstock::channel::Key;
use penstock::internal::flume::jceks;

use crate::config::PIPELINE;
use crate::support::{Outcome, PENSTOCK, Process, Sandbox, mutated};

const ENCRYPTED: &str = "a1.channels.c1.encryption.keyFile = one.key\n";
const NO_SINK: &str = "a1.sinks =\n";
const UNROUTED: &str = "home/.penstock/a1/unrouted";
const DEAD_LETTERS: &str = "home/.penstock/a1/dead-letters";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new(&["in", "out"]);
    sandbox.write("one.key", "f1".repeat(32) + "\r\n");
    sandbox.write("two.key", [0xf2; 32]);
    sandbox
}

fn put(sandbox: &Sandbox, args: &str, input: &str) -> Outcome {
    sandbox.write("input", input);
    let mut command = sandbox.command(PENSTOCK, &format!("put --minimum-required-space 0 {args}"));
    Process::start(command.stdin(File::open(sandbox.path("input")).unwrap())).wait()
}

fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap() {
        match entry.unwrap().path() {
            path if path.is_dir() => found.extend(files(&path)),
            path => drop(found.insert(path.clone(), fs::read(path).unwrap())),
        }
    }
    found
}

#[track_caller]
fn assert_no_secret_in(sandbox: &Sandbox, dir: &str) {
    for (path, bytes) in files(&sandbox.path(dir)) {
        assert_eq!(memchr::memmem::find(&bytes, b"secret"), None, "{path:?}");
    }
}

#[test]
fn encryption_is_turned_on_rotated_and_turned_off_over_a_backlog() {
    let sandbox = sandbox();
    let rotated = "a1.channels.c1.encryption.keyFile = two.key
        a1.channels.c1.encryption.oldKeyFiles = one.key
        a1.channels.c1.compression = zstd\n";
    let lines = ["plain\n", "secret 1\n", "secret 2\n"].map(|line| line.repeat(100));
    for (index, keys) in ["", ENCRYPTED, rotated].into_iter().enumerate() {
        sandbox.write(format!("in/{index}.log"), &lines[index]);
        let outcome = sandbox.run_until_idle(format!("{PIPELINE}{NO_SINK}{keys}"));
        assert_eq!(
            outcome.stderr.contains("one.key\") for 100 more events"),
            keys == rotated
        );
    }
    assert_no_secret_in(&sandbox, "data");
    sandbox
        .run("dump data --stats")
        .exited(0)
        .says("events: 300")
        .says("compression: zstd");

    let before = files(&sandbox.path("data"));
    sandbox.write("agent.conf", format!("{PIPELINE}{ENCRYPTED}"));
    let refused = sandbox.run("agent -f agent.conf --until-idle").exited(1);
    refused
        .says("is encrypted with the key")
        .says("one.key")
        .never_says("damage");
    assert!(files(&sandbox.path("data")) == before);

    let off = "a1.channels.c1.encryption.oldKeyFiles = one.key, two.key";
    let outcome = sandbox.run_until_idle(format!("{PIPELINE}{off}"));
    outcome
        .says("unencrypted from now on")
        .says("no longer needs the key");
    assert_eq!(sandbox.output("out"), lines.concat());
    sandbox.run_until_idle(PIPELINE);
}

#[test]
fn unrouted_events_and_dead_letters_are_encrypted_too() {
    let sandbox = sandbox();
    let unrouted =
        "a1.sources.r1.selector.type = multiplexing\na1.sources.r1.selector.mapping.x = c1";
    let too_large = "a1.channels.c1.maxEventSize = 3";
    for (more, dir, body) in [
        (unrouted, UNROUTED, "secret 1"),
        (too_large, DEAD_LETTERS, "secret 2"),
    ] {
        sandbox.write(format!("in/{}.log", &body[7..]), format!("{body}\n"));
        sandbox.run_until_idle(format!("{PIPELINE}{ENCRYPTED}{more}"));
        sandbox
            .run(&format!("dump {dir} --key-file one.key"))
            .exited(0)
            .says(body);
    }
    sandbox
        .run(&format!(
            "replay {DEAD_LETTERS} --into data --key-file one.key"
        ))
        .exited(0);
    assert_no_secret_in(&sandbox, "home");
    assert_no_secret_in(&sandbox, "data");
    assert_eq!(
        sandbox.run("take data --key-file one.key").stdout,
        "secret 2\n"
    );
}

#[test]
fn every_tool_works_with_the_key_and_changes_nothing_without_it() {
    let sandbox = sandbox();
    put(&sandbox, "data --key-file one.key", "secret 0\nsecret 1\n").exited(0);
    put(&sandbox, "other", "plain\n").exited(0);
    let before = ["data", "other"].map(|dir| files(&sandbox.path(dir)));
    for (keys, problem) in [("", "no key was given"), ("--key-file two.key", "two.key")] {
        for (command, status) in [
            ("dump data", 1),
            ("verify data", 2),
            ("repair data --drop 0", 1),
            ("take data", 1),
            ("put data", 1),
            ("replay data --into other", 1),
            ("replay other --into data", 1),
        ] {
            let outcome = sandbox.run(&format!("{command} {keys}")).exited(status);
            outcome.says(problem).never_says("damage");
        }
    }
    sandbox
        .run("dump data --records")
        .exited(0)
        .says("encrypted=true")
        .never_says("damage");
    assert!(["data", "other"].map(|dir| files(&sandbox.path(dir))) == before);

    let run = |command: &str| {
        sandbox
            .run(&format!("{command} --key-file two.key --key-file one.key"))
            .exited(0)
    };
    run("dump data").says("1 {} secret 1");
    run("verify data").says("sound: 2 readable events");
    run("repair data --drop 0");
    run("dump data/dead-letters").says("secret 0");
    assert_no_secret_in(&sandbox, "data");
    assert_eq!(run("take data").stdout, "secret 1\n");

    // Being empty does not make it any less encrypted.
    put(&sandbox, "data", "secret 2\n")
        .exited(1)
        .says("no key was given");
    put(
        &sandbox,
        "data --key-file two.key --key-file one.key",
        "secret 3\n",
    )
    .exited(0);
    assert_no_secret_in(&sandbox, "data");
    assert_eq!(
        sandbox.run("take data --key-file one.key").stdout,
        "secret 3\n"
    );
}

#[test]
fn flumes_key_store_encrypts_and_gives_way_to_a_key_file() {
    let sandbox = sandbox();
    let store = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/flume/keys/mixed.jceks");
    fs::copy(store, sandbox.path("keys.jceks")).unwrap();
    sandbox.write("password", "store-secret\n");
    let flume = "a1.channels.c1.encryption.activeKey = key-0
        a1.channels.c1.encryption.cipherProvider = AESCTRNOPADDING
        a1.channels.c1.encryption.keyProvider = JCEKSFILE
        a1.channels.c1.encryption.keyProvider.keyStoreFile = keys.jceks
        a1.channels.c1.encryption.keyProvider.keyStorePasswordFile = password
        a1.channels.c1.encryption.keyProvider.keys = key-0\n";
    sandbox.write("in/a.log", "secret\n");
    sandbox.run_until_idle(format!("{PIPELINE}{NO_SINK}{flume}"));
    assert_no_secret_in(&sandbox, "data");
    let dump = "dump data --key-store keys.jceks --key-store-password-file password";
    sandbox.run(dump).exited(0).says("0 {} secret");
    sandbox.run_until_idle(format!("{PIPELINE}{flume}{ENCRYPTED}"));
    assert_eq!(sandbox.output("out"), "secret\n");
    sandbox.run("take data --key-file one.key").exited(0);
}

#[test]
fn a_stopped_agents_status_needs_no_key() {
    let sandbox = sandbox();
    sandbox.write("in/a.log", "secret\n".repeat(7));
    sandbox.run_until_idle(format!("{PIPELINE}{NO_SINK}{ENCRYPTED}"));
    fs::remove_file(sandbox.path("one.key")).unwrap();
    let status = sandbox.run("status -f agent.conf --format json").exited(0);
    status.says("\"events\":7").never_says("left out");
}

#[test]
fn a_key_or_password_in_place_of_its_file_is_not_shown() {
    let sandbox = sandbox();
    let store = "activeKey = k\n@keyProvider.keyStoreFile = s\n@keyProvider.keyStorePasswordFile";
    let base64 = "q83v/0123456789abcdefghijklmnopqrstuvwxyz+A=";
    let hex = "0123456789abcdef".repeat(4);
    for value in [&hex, &hex[1..], base64] {
        for key in ["keyFile =", "oldKeyFiles = absent.key,"] {
            let line = format!("a1.channels.c1.encryption.{key} {value}");
            sandbox.write("agent.conf", format!("{PIPELINE}{line}"));
            let checked = sandbox.run("check -f agent.conf").exited(1);
            checked.says("looks like a key").never_says("456789");
        }
        let taken = sandbox.run(&format!("take data --key-file {value}"));
        taken.says("looks like a key").never_says("456789");
    }
    let lines = format!("@{store} = hunter2").replace('@', "a1.channels.c1.encryption.");
    sandbox.write("agent.conf", format!("{PIPELINE}{lines}"));
    let checked = sandbox.run("check -f agent.conf").exited(1);
    checked.says("password file").never_says("hunter2");
}

#[test]
fn a_key_that_cannot_be_used_is_an_error_that_does_not_show_it() {
    let sandbox = sandbox();
    sandbox.write("password.key", "hunter2!\n");
    for (file, problem) in [
        ("password.key", "a password is not a key"),
        ("absent.key", "No such file"),
        ("", "names no file"),
    ] {
        sandbox.write(
            "agent.conf",
            format!("{PIPELINE}a1.channels.c1.encryption.keyFile = {file}"),
        );
        sandbox
            .run("check -f agent.conf")
            .exited(1)
            .says(problem)
            .never_says("hunter2");
    }
}

#[test]
#[cfg(feature = "net")]
fn reloads_that_change_keys_and_move_events_leave_no_plaintext_and_lose_nothing() {
    use rustix::process::Signal;

    use crate::lifecycle::rig::{Live, MEMORY, SINK_DOWN};

    const TWO: &str = "a1.channels.c1.encryption.keyFile = two.key";
    const OLD: &str = "a1.channels.c1.encryption.oldKeyFiles = one.key";
    const MOVED: &str = "a1.channels.c1.dataDirs = moved \n a1.channels.c1.compression = lz4";
    const LIMIT: &str = "a1.channels.c1.maxEventSize = 20";
    let live = Live::start_in(sandbox(), &[SINK_DOWN, MEMORY]);
    let spool = |live: &Live, n: usize, more: &str| {
        live.save(&format!("in/{n}.log"), &format!("secret {n}\n{more}"));
        live.wait_for_file(&format!("in/{n}.log.COMPLETED"));
    };
    let too_large = "secret that is too large\n";
    live.reload(&[SINK_DOWN, LIMIT, ENCRYPTED], "reloaded: restarted");
    spool(&live, 0, too_large);
    live.reload(&[SINK_DOWN, LIMIT, TWO], "is encrypted with the key");
    spool(&live, 1, "");
    live.reload(&[SINK_DOWN, LIMIT, TWO, OLD], "reloaded: restarted");
    spool(&live, 2, too_large);
    let last = [SINK_DOWN, LIMIT, TWO, OLD, MOVED];
    live.reload(&last, "reloaded: restarted");
    spool(&live, 3, "");
    let live = live.restart(Signal::KILL);
    for dir in ["data", "moved", "state"] {
        assert_no_secret_in(&live, dir);
    }
    live.reload(&last[1..], "reloaded: restarted");
    live.expect_output("out", "secret 0\nsecret 1\nsecret 2\nsecret 3\n");
    let (_, sandbox) = live.stop();
    let take = "take state/dead-letters --key-file two.key";
    sandbox.run(take).exited(1).says("encrypted with the key");
    let taken = sandbox.run(&format!("{take} --key-file one.key"));
    assert_eq!(taken.stdout, too_large.repeat(2));
}

#[test]
fn no_mutation_of_a_key_file_or_a_key_store_panics_or_shows_the_key() {
    let (mut rng, hex) = (fastrand::Rng::with_seed(1), "f1e2d3c4".repeat(8) + "\n");
    let store = include_bytes!("../flume/keys/mixed.jceks");
    let mut opened = 0;
    for _ in 0..2000 {
        if let Err(error) = Key::from_file_content("key", &mutated(&mut rng, hex.as_bytes())) {
            assert!(!error.to_string().contains("f1e2"), "{error}");
        }
        // Its checksum is made to fit an empty password, so that the entries are read.
        let mut store = mutated(&mut rng, &store[..store.len() - 20]);
        let checked = [&b"Mighty Aphrodite"[..], &store].concat();
        store.extend_from_slice(digest(&SHA1_FOR_LEGACY_USE_ONLY, &checked).as_ref());
        let keys = jceks::secret_keys(&store, "").unwrap_or_default();
        opened += usize::from(!keys.is_empty());
        // Unsealing is slow by design.
        for key in keys.iter().filter(|_| opened < 4) {
            assert!(key.unseal("wrong").is_err());
        }
    }
    assert!((100..1900).contains(&opened), "{opened}");
}

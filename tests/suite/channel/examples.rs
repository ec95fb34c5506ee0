//! The programs in `examples`.

#[allow(dead_code)]
#[path = "../../../examples/job_queue.rs"]
mod job_queue;
#[allow(dead_code)]
#[path = "../../../examples/outbox.rs"]
mod outbox;
#[allow(dead_code)]
#[path = "../../../examples/sqlite_exactly_once.rs"]
mod sqlite;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rusqlite::Connection;

use super::{copy_of, open, put_numbers};

#[tokio::test]
async fn the_outbox_sends_every_order_through_outages() {
    let dir = tempfile::tempdir().unwrap();
    let mut received = outbox::run(dir.path(), 500).await.unwrap();
    let mut expected = Vec::from_iter((0..500).map(|number| format!("order {number}")));
    received.sort();
    expected.sort();
    assert_eq!(received, expected);
}

#[test]
fn the_job_queue_finishes_and_only_poison_is_in_dead_letters() {
    let dir = tempfile::tempdir().unwrap();
    let mut letters = job_queue::run(dir.path(), 100).unwrap();
    letters.sort();
    let expected = [
        "13: the image is corrupt",
        "66: the worker panicked or dropped it",
        "seventeen: not a number",
    ];
    assert_eq!(letters, expected);
}

fn rows(database: &Connection) -> Vec<u64> {
    let query = "SELECT CAST(body AS INTEGER) FROM events ORDER BY rowid";
    let mut query = database.prepare(query).unwrap();
    let rows = query.query_map([], |row| row.get::<_, i64>(0)).unwrap();
    rows.map(|row| row.unwrap() as u64).collect()
}

#[test]
fn sqlite_gets_each_event_once_from_a_restored_channel_and_from_a_new_one() {
    let [dir, anew, home] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let mut database = sqlite::open_database(&home.path().join("db")).unwrap();
    let channel = open(dir.path());
    put_numbers(&channel, 0..10);
    let backup = copy_of(dir.path());
    put_numbers(&channel, 10..20);
    let batch = channel.receive(15, Duration::ZERO).unwrap();
    sqlite::store(&mut database, &batch).unwrap();
    batch.rollback();
    sqlite::drain(&channel, &mut database).unwrap();

    for (dir, numbers) in [(backup, 20..25), (anew, 25..30)] {
        let channel = open(dir.path());
        put_numbers(&channel, numbers);
        sqlite::drain(&channel, &mut database).unwrap();
    }
    assert_eq!(rows(&database), Vec::from_iter(0..30));
}

/// Puts numbers and moves them on. Returns how many there have been.
fn put_and_drain(dir: &Path, rounds: usize) -> u64 {
    let channel = open(&dir.join("channel"));
    let mut database = sqlite::open_database(&dir.join("db")).unwrap();
    let cursor = channel.cursor("next").unwrap();
    let mut next = cursor.map_or(0, |it| u64::from_le_bytes(it.try_into().unwrap()));
    for _ in 0..rounds {
        let mut put = channel.put().unwrap();
        (next..next + 5).for_each(|number| put.put(number.to_string()).unwrap());
        next += 5;
        put.set_cursor("next", next.to_le_bytes()).unwrap();
        put.commit().unwrap();
        println!("draining");
        sqlite::drain(&channel, &mut database).unwrap();
    }
    next
}

#[test]
fn sqlite_gets_each_event_once_however_often_the_process_is_killed() {
    const CHILD: &str = "PENSTOCK_TEST_SQLITE_DIR";
    if let Some(dir) = std::env::var_os(CHILD) {
        put_and_drain(dir.as_ref(), 100_000);
        return;
    }
    let (dir, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let (mut kills, mut between_the_commits) = (0, 0);
    while kills < 20 || between_the_commits < 3 {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args([
                "--nocapture",
                "--exact",
                std::thread::current().name().unwrap(),
            ])
            .env(CHILD, dir.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("draining")));
        std::thread::sleep(Duration::from_micros(random.u64(..10_000)));
        child.kill().unwrap();
        child.wait().unwrap();

        let stored = rows(&sqlite::open_database(&dir.path().join("db")).unwrap());
        let left = open(copy_of(&dir.path().join("channel")).path()).stats();
        between_the_commits += u32::from(stored.len() as u64 > left.delivered_before.0);
        kills += 1;
        assert!(kills < 1000, "no kill falls between the two commits");
    }
    let put = put_and_drain(dir.path(), 1);
    let database = sqlite::open_database(&dir.path().join("db")).unwrap();
    assert_eq!(rows(&database), Vec::from_iter(0..put));
}

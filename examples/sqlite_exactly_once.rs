//! Moves a channel's events into SQLite, each exactly once, whenever the process is killed.
//!
//!     cargo run --no-default-features --example sqlite_exactly_once -- DIR DATABASE
//!
//! A crash between the database's commit and the channel's brings events back. So the database
//! stores how far it has come, in the same transaction as the rows. It stores that for each stream,
//! since a channel that is made anew or restored from a copy gives old numbers to new events.
//!
//! One position is enough because a lone taker gets events in order. With several, make the
//! identity a unique key of the row instead.

use std::path::Path;
use std::time::Duration;

use penstock::channel::Events;
use penstock::{Channel, FileChannel};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

type Error = Box<dyn std::error::Error + Send + Sync>;

/// Opens the database, and makes its tables if need be.
pub fn open_database(path: &Path) -> Result<Connection, Error> {
    let database = Connection::open(path)?;
    // With less than FULL, a power cut could undo rows that the channel has already let go of.
    database.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         CREATE TABLE IF NOT EXISTS events (body BLOB NOT NULL);
         CREATE TABLE IF NOT EXISTS positions (stream TEXT PRIMARY KEY, next_seq INTEGER NOT NULL);",
    )?;
    Ok(database)
}

/// Inserts the events that the database does not have yet.
pub fn store(database: &mut Connection, events: &Events) -> Result<(), Error> {
    let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    {
        let mut position =
            transaction.prepare("SELECT next_seq FROM positions WHERE stream = ?")?;
        let mut advance = transaction.prepare("REPLACE INTO positions VALUES (?, ?)")?;
        let mut insert = transaction.prepare("INSERT INTO events VALUES (?)")?;
        for entry in events.entries() {
            // Only damage to the channel's files erases an identity. Then repeat rather than skip.
            if let Some(id) = entry.id {
                let (stream, seq) = (id.stream.to_string(), i64::try_from(id.seq.0)?);
                let next_seq = position.query_one([&stream], |row| row.get::<_, i64>(0));
                if next_seq.optional()?.is_some_and(|next_seq| seq < next_seq) {
                    continue;
                }
                advance.execute((&stream, seq + 1))?;
            }
            insert.execute([entry.event.body])?;
        }
    }
    Ok(transaction.commit()?)
}

/// Moves all that the channel holds.
pub fn drain(channel: &Channel, database: &mut Connection) -> Result<(), Error> {
    loop {
        let batch = channel.receive(1000, Duration::ZERO)?;
        if batch.is_empty() {
            return Ok(());
        }
        store(database, &batch)?;
        batch.commit()?;
    }
}

fn main() -> Result<(), Error> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [dir, database] = &arguments[..] else {
        return Err("usage: sqlite_exactly_once DIR DATABASE".into());
    };
    let (channel, mut database) = (FileChannel::open(dir)?, open_database(database.as_ref())?);
    channel.send("order 17")?;
    drain(&channel, &mut database)?;
    let rows: i64 = database.query_one("SELECT count(*) FROM events", [], |row| row.get(0))?;
    println!("rows in the database: {rows}");
    Ok(())
}

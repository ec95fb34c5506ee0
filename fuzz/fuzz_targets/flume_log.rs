//! The files of Flume's file channel. Reading may fail, but must not panic or hang, and must give
//! the events that it counted.

#![no_main]

use std::ops::ControlFlow;
use std::path::PathBuf;

use libfuzzer_sys::{arbitrary, fuzz_target};
use penstock::disk::SimDisk;
use penstock::internal::flume::file_channel::{Backlog, LogFile};

const ORDER: i64 = 100;

/// Random bytes seldom make a record, so most of a log is built from these.
#[derive(arbitrary::Arbitrary, Debug)]
enum Piece<'a> {
    Raw(&'a [u8]),
    Record {
        kind: u8,
        transaction: u8,
        order: u8,
        body: &'a [u8],
    },
}

#[derive(arbitrary::Arbitrary, Debug)]
struct Input<'a> {
    logs: [Vec<Piece<'a>>; 2],
    position: u8,
    ring: Vec<(u8, u8)>,
    replaced: Option<(u8, &'a [u8])>,
}

fn short(tag: &[u8], content: &[u8]) -> Vec<u8> {
    [tag, &[content.len() as u8], content].concat()
}

fn log(pieces: &[Piece]) -> Vec<u8> {
    let encode = |piece: &Piece| match *piece {
        Piece::Raw(bytes) => bytes.to_vec(),
        Piece::Record {
            kind,
            transaction,
            order,
            body,
        } => {
            let (kind, body) = (kind % 4 + 1, &body[..body.len().min(100)]);
            let byte = |index| body.get(index).copied().unwrap_or(0);
            let body = match kind {
                1 => short(&[0x0a], &short(&[0x12], body)),
                2 => vec![0x0d, byte(0), 0, 0, 0, 0x15, byte(1), 0, 0, 0],
                3 => Vec::new(),
                _ => vec![0x0d, 1, 0, 0, 0],
            };
            let [transaction, order] = [transaction, order].map(|it| u64::from(it).to_le_bytes());
            let frame = [
                0x7f,
                0,
                0,
                0,
                26 + body.len() as u8,
                23,
                0x0d,
                kind,
                0,
                0,
                0,
                0x11,
            ];
            [
                &frame[..],
                &transaction,
                &[0x19],
                &order,
                &short(&[], &body),
                &[0],
            ]
            .concat()
        }
    };
    pieces.iter().flat_map(encode).collect()
}

fuzz_target!(|input: Input| {
    let order = ORDER.to_le_bytes();
    let meta = |id: u8| {
        let position = u64::from(input.position).to_le_bytes();
        let start = [0x0d, 3, 0, 0, 0, 0x15, id, 0, 0, 0, 0x19];
        short(&[], &[&start[..], &position, &[0x21], &order].concat())
    };
    let ring = &input.ring[..input.ring.len().min(100)];
    let count = ring.len() as u8;
    let mut words = vec![0; 1029];
    words[..2].copy_from_slice(&[3, ORDER]);
    words.extend(
        ring.iter()
            .map(|(log, offset)| i64::from(log % 4) << 32 | i64::from(*offset)),
    );
    let queue = [
        0x1d, count, 0, 0, 0, 0x2a, 10, 0x0d, 1, 0, 0, 0, 0x15, count, 0, 0, 0,
    ];
    let mut none_open = 0x4ae71336e44bf9bf79d2752e234818a5_u128
        .to_be_bytes()
        .to_vec();
    none_open.resize(32, 0);
    let files = [
        ("/a/log-1", log(&input.logs[0])),
        ("/b/log-2", log(&input.logs[1])),
        ("/a/log-1.meta", meta(1)),
        ("/b/log-2.meta", meta(2)),
        (
            "/c/checkpoint",
            words.into_iter().flat_map(i64::to_be_bytes).collect(),
        ),
        (
            "/c/checkpoint.meta",
            short(
                &[],
                &[&[0x0d, 3, 0, 0, 0, 0x11][..], &order, &queue].concat(),
            ),
        ),
        ("/c/inflightputs", none_open.clone()),
        ("/c/inflighttakes", none_open),
    ];
    let disk = SimDisk::new(1);
    for (index, (path, bytes)) in (0..).zip(&files) {
        let replaced = input.replaced.filter(|(which, _)| which % 8 == index);
        disk.write_file(path, replaced.map_or(&bytes[..], |(_, other)| other))
            .unwrap();
    }

    let logs = LogFile::list(&disk, &["/a", "/b"].map(PathBuf::from)).unwrap();
    let mut keys = |_: &str| Ok(vec![0; 16]);
    let surveyed = Backlog::survey(disk.shared(), logs, &["/c".into()], &mut keys, |(), _| {});
    if let Ok((backlog, ())) = surveyed {
        let mut events = 0;
        let read = backlog.for_each(
            |_, _| true,
            |_, _| {
                events += 1;
                Ok(ControlFlow::Continue(()))
            },
        );
        read.unwrap();
        assert_eq!(events, backlog.events);
    }
});

//! Writes logs as Flume does, for histories that no recorded case has.

use penstock::internal::flume::file_channel::Pointer;

pub struct Log {
    id: u32,
    order: u64,
    pub bytes: Vec<u8>,
}

fn delimited(tag: &[u8], content: &[u8]) -> Vec<u8> {
    let mut bytes = tag.to_vec();
    prost::encode_length_delimiter(content.len(), &mut bytes).unwrap();
    bytes.extend_from_slice(content);
    bytes
}

impl Log {
    /// `order` stands for the clock, which Flume counts its records from.
    pub fn new(id: u32, order: u64) -> Self {
        let bytes = Vec::new();
        Self { id, order, bytes }
    }

    pub fn put(&mut self, transaction: u64, body: impl AsRef<[u8]>) -> Pointer {
        let (body, offset) = (body.as_ref(), self.bytes.len() as u32);
        let event = delimited(&[0x0a], &delimited(&[0x12], body));
        let checksum = u64::from(crc32fast::hash(body)).to_le_bytes();
        self.record(1, transaction, &[&event[..], &[0x11], &checksum].concat());
        Pointer {
            log: self.id,
            offset,
        }
    }

    pub fn commit(&mut self, transaction: u64) {
        self.record(4, transaction, &[0x0d, 1, 0, 0, 0]);
    }

    /// Puts and commits them, ten to a transaction.
    pub fn put_all(&mut self, bodies: &[String]) -> Vec<Pointer> {
        let mut pointers = Vec::new();
        for batch in bodies.chunks(10) {
            let transaction = self.order;
            pointers.extend(batch.iter().map(|body| self.put(transaction, body)));
            self.commit(transaction);
        }
        pointers
    }

    /// Takes them in one transaction, which commits.
    pub fn take_all(&mut self, pointers: &[Pointer]) {
        let transaction = self.order;
        for Pointer { log, offset } in pointers {
            let take = [
                &[0x0d],
                &log.to_le_bytes()[..],
                &[0x15],
                &offset.to_le_bytes(),
            ];
            self.record(2, transaction, &take.concat());
        }
        self.record(4, transaction, &[0x0d, 2, 0, 0, 0]);
    }

    fn record(&mut self, kind: u8, transaction: u64, body: &[u8]) {
        self.order += 1;
        let (transaction, order) = (transaction.to_le_bytes(), self.order.to_le_bytes());
        let header = [
            &[23, 0x0d, kind, 0, 0, 0, 0x11],
            &transaction[..],
            &[0x19],
            &order,
        ]
        .concat();
        let payload = [&header[..], &delimited(&[], body), &[0]].concat();
        self.bytes.push(0x7f);
        self.bytes
            .extend_from_slice(&(payload.len() as u32).to_be_bytes());
        self.bytes.extend_from_slice(&payload);
    }

    /// Gives `write` the path and the content of its files in `dir`.
    pub fn save(&self, dir: &str, mut write: impl FnMut(String, &[u8])) {
        let meta = [&[0x0d, 3, 0, 0, 0, 0x15], &self.id.to_le_bytes()[..]].concat();
        write(
            format!("{dir}/log-{}", self.id),
            &[&self.bytes[..], &[0x80; 100]].concat(),
        );
        write(
            format!("{dir}/log-{}.meta", self.id),
            &delimited(&[], &meta),
        );
    }

    pub fn save_on(&self, disk: &penstock::disk::SimDisk) {
        self.save("/data", |path, bytes| disk.write_file(path, bytes).unwrap());
    }
}

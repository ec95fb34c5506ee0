//! A multi-line event that begins in one generation of a log and ends in the next.

use std::time::Duration;

use super::Follower;
use super::proof::Proof;
use super::turn::ReadSlice;
use crate::codec::read::{Charset, Ending};
use crate::ingest::ChannelWriter;
use crate::ingest::file::Fault;

impl Follower {
    /// The turn's rotated file ends in whole lines that no event has yet. This sends them with the
    /// first lines of the next generation, or waits up to `wait` for those. True if there are none.
    ///
    /// The event commits with the next generation's cursor, which notes that it has this one's end.
    pub(super) fn join(
        &mut self,
        turn: &mut ReadSlice,
        wait: Duration,
        writer: &mut ChannelWriter,
    ) -> Result<bool, Fault> {
        let generations = self.streams.generations(turn.key);
        let mut later = generations
            .into_iter()
            .skip_while(|key| *key != turn.key)
            .skip(1);
        let Some(key) = later.find(|key| self.streams.all[key].seen.len > 0) else {
            return Ok(self.wait_for_more(turn, wait));
        };
        let (mut bytes, start) = (
            self.reader.rest(&turn.reading).to_vec(),
            turn.reading.place.mark.offset,
        );
        let (tail_len, next) = (bytes.len(), &self.streams.all[&key]);
        // A replay must make the same events as before.
        let replay_end = Some(next.place.furthest.byte as usize).filter(|end| *end > 0);
        if next.place.mark.offset > 0 || (replay_end.is_some() && next.state.joined.is_none()) {
            return Ok(true);
        }
        let is_rotated = !next.state.is_current;
        let is_open = self.streams.open(&*self.disk, key).unwrap_or(false);
        let content = self.streams.all.get_mut(&key).and_then(|it| it.content());
        let Some(mut content) = content.filter(|_| is_open).map(|it| it.share()) else {
            self.is_scan_wanted = true;
            return Ok(self.wait_for_more(turn, wait));
        };
        let mut room = 16 << 10;
        let (batch, len, ending) = loop {
            let wanted = replay_end.map_or(room, |end| room.min(end));
            bytes.resize(tail_len + wanted, 0);
            let Ok((count, is_at_end)) = content.read_at(&mut bytes[tail_len..], 0) else {
                return Ok(true);
            };
            bytes.truncate(tail_len + count);
            if let Some((next, log)) = self
                .streams
                .get(key)
                .filter(|(next, _)| replay_end.is_none() && !next.proof.fits(&bytes[tail_len..]))
            {
                (next.is_suspect, log.is_waiting, self.is_scan_wanted) = (true, true, true);
                return Ok(false);
            }
            if bytes.get(tail_len) == Some(&0)
                || Charset::from_mark(&bytes[tail_len..]).is_some()
                || turn.reading.is_wide
            {
                return Ok(true);
            }
            let ending = match is_at_end {
                _ if replay_end == Some(count) => Ending::Closed,
                true if is_rotated || wait.is_zero() => Ending::Pause,
                _ => Ending::Open,
            };
            match (self.prober.reader).first_event(
                (&bytes, start),
                ending,
                &mut turn.reading.headers,
            ) {
                Ok(Some((batch, len))) if len > tail_len => break (batch, len - tail_len, ending),
                Ok(None) if is_at_end => return Ok(self.wait_for_more(turn, wait)),
                Ok(None) if count == room => room *= 4,
                _ => return Ok(true),
            }
        };
        if !is_rotated
            && self.is_stale(key)
            && self
                .streams
                .witness(key, &bytes[tail_len..])
                .is_none_or(|seen| seen < len)
        {
            self.is_scan_wanted = true;
            self.revisit(turn.key, Duration::ZERO, true);
            return Ok(false);
        }
        let (tail, head) = bytes.split_at(tail_len);
        let (end, len) = (start + tail_len as u64, len as u64);
        let own = self
            .streams
            .all
            .get_mut(&turn.key)
            .and_then(|it| it.content());
        let Some(mut own) = own.map(|it| it.share()) else {
            return Ok(true);
        };
        let prints = self
            .prober
            .reader
            .fingerprint(&mut own, end)?
            .zip(self.prober.reader.fingerprint(&mut content, len)?);
        let (own_print, next_print) = prints.ok_or(Fault::Changed)?;
        for (key, bytes, start, print) in [
            (turn.key, tail, start, own_print),
            (key, head, 0, next_print),
        ] {
            if let Some(stream) = self.streams.all.get_mut(&key) {
                (stream.place.mark.offset, stream.place.mark.fingerprint) = (print.byte, print);
                stream.proof.extend(bytes, start, &[print.byte]);
                if stream.proof.end() == print.byte {
                    stream.proof = Proof {
                        samples: print,
                        ..std::mem::take(&mut stream.proof)
                    };
                }
                stream.state.joined = (key != turn.key)
                    .then_some((turn.key, end))
                    .or(stream.state.joined);
            }
        }
        self.send(key, batch, Some(len), ending, writer)?;
        self.unsaved.insert(turn.key);
        self.streams.enqueue(turn.key);
        self.streams.enqueue(key);
        Ok(false)
    }

    fn wait_for_more(&mut self, turn: &ReadSlice, wait: Duration) -> bool {
        self.revisit(turn.key, wait.min(Duration::from_millis(50)), true);
        wait.is_zero()
    }
}

//! From events to records, and from records to the bytes of a file.

use std::sync::Arc;

use crate::codec::hadoop::{Compressor, Wrapping};
use crate::codec::serializer::{Container, Framing, Serializer};
use crate::disk::Disk;
use crate::event::EventRef;

/// How a sink writes events.
#[derive(Clone)]
pub(crate) struct Format {
    /// Not used in a SequenceFile.
    pub serializer: Serializer,
    pub wrapping: Option<Wrapping>,
}

impl Format {
    /// As [`Serializer::write`]. `now` is in milliseconds since 1970.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        event: EventRef<'_>,
        now: i64,
        out: &mut Vec<u8>,
    ) -> Result<Option<&Arc<Container>>, String> {
        match &self.wrapping {
            Some(Wrapping::Sequence(file)) => file.write_record(event, now, out).map(|()| None),
            _ => self.serializer.write(event, out),
        }
    }
}

/// How the records of one file are put into it: in an Avro container, in one of Hadoop's
/// wrappings, in both or as they are.
#[derive(Default)]
pub(crate) struct Layout {
    pub container: Option<Arc<Container>>,
    pub framing: Option<Framing>,
    pub wrapping: Option<Wrapping>,
    /// `None` if the records are plain.
    pub block_bytes: Option<usize>,
}

impl Layout {
    pub fn new(
        container: Option<Arc<Container>>,
        wrapping: Option<Wrapping>,
        disk: &dyn Disk,
    ) -> Self {
        let marker = || [disk.random(), disk.random()];
        let block_bytes = container.as_ref().map(|container| container.block_bytes());
        Self {
            framing: container.as_ref().map(|it| it.framing(marker())),
            wrapping: wrapping.map(|wrapping| match wrapping {
                Wrapping::Sequence(file) => Wrapping::Sequence(file.with_marker(marker())),
                stream => stream,
            }),
            block_bytes: block_bytes.or(wrapping.as_ref().map(Wrapping::block_bytes)),
            container,
        }
    }

    pub fn may_compress(&self) -> bool {
        self.framing.is_some() || self.wrapping.is_some_and(|it| it.codec().is_some())
    }

    pub fn write_header(
        &self,
        compressor: &mut Compressor,
        out: &mut Vec<u8>,
    ) -> anyhow::Result<()> {
        self.wrapping.inspect(|wrapping| wrapping.write_header(out));
        let (Some(container), Some(framing)) = (&self.container, &self.framing) else {
            return Ok(());
        };
        self.wrap(compressor, out, |out| {
            container.write_header(framing, out);
            Ok(())
        })
    }

    pub fn write_block(
        &self,
        records: &[u8],
        count: usize,
        compressor: &mut Compressor,
        out: &mut Vec<u8>,
    ) -> anyhow::Result<()> {
        match (&self.framing, &self.wrapping) {
            (Some(framing), _) => self.wrap(compressor, out, |out| {
                framing.write_block(records, count, out)
            })?,
            (None, Some(wrapping)) => wrapping.write_block(records, compressor, out)?,
            (None, None) => out.extend_from_slice(records),
        }
        Ok(())
    }

    pub fn trailer(&self) -> &'static [u8] {
        self.wrapping.as_ref().map_or(&[], Wrapping::trailer)
    }

    fn wrap(
        &self,
        compressor: &mut Compressor,
        out: &mut Vec<u8>,
        write: impl FnOnce(&mut Vec<u8>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let Some(wrapping) = &self.wrapping else {
            return write(out);
        };
        let mut inner = Vec::new();
        write(&mut inner)?;
        Ok(wrapping.write_block(&inner, compressor, out)?)
    }
}

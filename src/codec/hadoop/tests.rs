use super::*;
use crate::event::Event;

/// Noise, runs and repeats from every distance.
fn mixture(rng: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let mut data = vec![rng.u8(..)];
    while data.len() < len {
        let longest = [4, 12, 40, 700][rng.usize(..4)];
        let count = rng.usize(1..longest);
        if rng.bool() {
            data.extend((0..count).map(|_| rng.u8(..)));
        } else {
            let distance = [
                rng.usize(1..70_000),
                1,
                0x800,
                0x801,
                0x4000,
                0x4001,
                0x8000,
                0xbfff,
            ];
            let from = data.len().saturating_sub(distance[rng.usize(..8)]);
            (from..from + count).for_each(|at| data.push(data[at]));
        }
    }
    data.truncate(len);
    data
}

#[test]
fn another_decompressor_reads_the_lzo_that_is_written_here() {
    let mut encoder = lzo::Encoder::default();
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let len = if seed < 290 { 1 + seed } else { 150_000 } as usize;
        let (data, mut packed) = (mixture(&mut rng, len), Vec::new());
        encoder.compress(&data, &mut packed);
        let mut found = vec![0; len];
        let read = lzokay::decompress::decompress(&packed, &mut found);
        assert!(read.ok() == Some(len) && found == data, "seed {seed}");
        assert!(seed < 290 || packed.len() < len * 9 / 10, "seed {seed}");
    }
}

#[test]
fn a_file_cut_anywhere_gives_its_whole_blocks() {
    let sequence = |codec| Wrapping::Sequence(SequenceFile::new(true, codec).with_marker([1, 2]));
    let wrappings = Codec::ALL.map(|codec| [Wrapping::Stream(codec), sequence(Some(codec))]);
    for wrapping in wrappings.into_iter().flatten() {
        let (mut file, mut content, mut ends) = (Vec::new(), Vec::new(), vec![(0, 0)]);
        wrapping.write_header(&mut file);
        for body in ["one", &"two".repeat(50)] {
            let mut record = Vec::new();
            if let Wrapping::Sequence(form) = wrapping {
                let event = Event::new(body);
                form.write_record((&event).into(), 7, &mut record).unwrap();
                form.write_value(&event.body, &mut content);
            } else {
                record.extend(body.bytes());
                content.extend(body.bytes());
            }
            let written = wrapping.write_block(&record, &mut Compressor::default(), &mut file);
            written.unwrap();
            ends.push((file.len(), content.len()));
        }
        file.extend(wrapping.trailer());
        for cut in 0..=file.len() {
            let &(end, len) = ends.iter().rfind(|(end, _)| *end <= cut).unwrap();
            let expected = (content[..len].to_vec(), end);
            let found = wrapping.unwrap(&file[..cut], true);
            assert_eq!(found, expected, "{wrapping:?} cut at {cut}");
        }
    }
}

#[test]
fn a_plain_sequence_file_has_hadoops_bytes() {
    let form = SequenceFile::new(true, None);
    let event = Event::new([b'x'; 200]).with_header("timestamp", "258");
    let mut record = Vec::new();
    form.write_record((&event).into(), 7, &mut record).unwrap();
    let start = b"\0\0\0\xd2\0\0\0\x08\0\0\0\0\0\0\x01\x02\x8f\xc8xx";
    assert_eq!(record[..start.len()], *start);
    let undated = Event::new("").with_header("timestamp", "noon");
    assert!(
        form.write_record((&undated).into(), 7, &mut record)
            .is_err()
    );
    assert_eq!(record.len(), 218);
}

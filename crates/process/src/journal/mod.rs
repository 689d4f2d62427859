//! An append-only record of timestamped lines, with one writer and any number of readers.
//!
//! A journal is a folder of segments, each named for the offset of its first byte in hexadecimal. A segment is
//! text. It opens with `V1`; `T` and a number set the time in microseconds; any other line is a [`Tag`] and content.
//! Segments are never renamed or rewritten, so rotation cannot lose a line.

mod reader;
mod writer;

use std::{
    io,
    path::{Path, PathBuf},
};

pub use reader::{Reader, Record};
pub use writer::Writer;

const HEADER: &[u8] = b"V1\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Tag {
    Out = b'o',
    Err = b'e',
    /// A message to the agent; in the daemon's notes, a line about the conversation.
    In = b'i',
    /// Written by Ostler, not by the agent.
    Own = b'k',
}

impl Tag {
    fn from_byte(byte: u8) -> Option<Self> {
        [Self::Out, Self::Err, Self::In, Self::Own].into_iter().find(|&tag| tag as u8 == byte)
    }
}

fn segment_path(folder: &Path, start: u64) -> PathBuf {
    folder.join(format!("{start:016x}"))
}

/// The offsets at which segments start, in order.
fn segments(folder: &Path) -> io::Result<Vec<u64>> {
    let entries = match fs_err::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let start = |entry: fs_err::DirEntry| u64::from_str_radix(entry.file_name().to_str()?, 16).ok();
    let mut starts: Vec<u64> = entries.flatten().filter_map(start).collect();
    starts.sort_unstable();
    Ok(starts)
}

/// Deletes the segments that hold nothing at or after `offset`.
pub fn trim(folder: &Path, offset: u64) -> io::Result<()> {
    let starts = segments(folder)?;
    let mut spent = starts.windows(2).take_while(|pair| pair[1] <= offset);
    spent.try_for_each(|pair| crate::files::remove(&segment_path(folder, pair[0])))
}

/// The offset that the next record will get.
pub fn end(folder: &Path) -> io::Result<u64> {
    let Some(&last) = segments(folder)?.last() else { return Ok(0) };
    Ok(last + fs_err::metadata(segment_path(folder, last))?.len())
}

/// Puts the newest segments on disk.
pub fn sync(folder: &Path) -> io::Result<()> {
    let starts = segments(folder)?;
    starts.iter().rev().take(2).try_for_each(|&start| fs_err::File::open(segment_path(folder, start))?.sync_data())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    fn rest(reader: &mut Reader) -> Vec<Vec<u8>> {
        std::iter::from_fn(|| reader.read().unwrap().map(|record| record.text.to_vec())).collect()
    }

    fn write(writer: &mut Writer, lines: &[Vec<u8>]) {
        writer.push(Tag::Out, lines.iter().map(Vec::as_slice));
        writer.flush().unwrap();
    }

    #[test]
    fn the_retained_size_is_kept_and_a_lapped_reader_is_told() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Writer::new(folder.path().into(), Some(10_000));
        let lines: Vec<_> = (0..2000).map(|number| format!("{number:099}").into_bytes()).collect();
        write(&mut writer, &lines[..1]);
        let mut reader = Reader::at(folder.path().into(), 0);
        assert_eq!(rest(&mut reader), lines[..1]);
        lines[1..].chunks(3).for_each(|batch| write(&mut writer, batch));
        let kept = rest(&mut reader);
        assert!((90..130).contains(&kept.len()), "{}", kept.len());
        assert!(lines.ends_with(&kept) && reader.take_gap());
    }

    #[test]
    fn a_torn_end_spoils_no_other_line() {
        let folder = tempfile::tempdir().unwrap();
        write(&mut Writer::new(folder.path().into(), None), &[b"one".into()]);
        crate::files::append(&segment_path(folder.path(), 0)).unwrap().write_all(b"\0\0\0").unwrap();
        write(&mut Writer::new(folder.path().into(), None), &[b"two".into()]);
        assert_eq!(rest(&mut Reader::at(folder.path().into(), 0)), [b"one", b"two"]);
    }

    #[test]
    fn a_later_format_is_refused_and_not_added_to() {
        let folder = tempfile::tempdir().unwrap();
        fs_err::write(segment_path(folder.path(), 0), "V2\noline\n").unwrap();
        assert!(Reader::at(folder.path().into(), 0).read().is_err_and(|error| error.to_string().contains("newer")));
        write(&mut Writer::new(folder.path().into(), None), &[b"ours".into()]);
        assert_eq!(fs_err::read(segment_path(folder.path(), 0)).unwrap(), b"V2\noline\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn any_place_can_be_read_on_from(batches in prop::collection::vec(prop::collection::vec(prop::collection::vec(11..=255u8, 0..900), 0..4), 0..12), tail in 0..40usize) {
            let folder = tempfile::tempdir().unwrap();
            let path = || folder.path().to_owned();
            batches.iter().for_each(|batch| write(&mut Writer::new(path(), Some(50_000)), batch));
            let lines = batches.concat();
            let (mut reader, count) = Reader::tail(path(), tail).unwrap();
            prop_assert_eq!(count, tail.min(lines.len()));
            let mut resumed = Reader::at(path(), reader.offset());
            prop_assert!(resumed.peek().unwrap().is_none_or(|at| at > 0));
            prop_assert_eq!(&rest(&mut reader)[..], &lines[lines.len() - count..]);
            prop_assert_eq!(&rest(&mut resumed)[..], &lines[lines.len() - count..]);
        }
    }
}

//! Input: one step a line. `o` or `e` and text writes a record, `T` moves the clock, `R` restarts the writer, `F` lets
//! a follower catch up, and `P` is a power cut that shortens one segment. A follower misses nothing unless it is told so,
//! a reader goes on from any offset, and what is written after a power cut can be read.
#![no_main]

use std::{fs, path::Path};

use ostler_process::journal::{Reader, Tag, Writer};

const RETAINED: u64 = 600;

type Line = (i64, Tag, Vec<u8>);

fn next(reader: &mut Reader) -> Option<Line> {
    reader.read().unwrap().map(|record| (record.at, record.tag, record.text.to_vec()))
}

fn rest(reader: &mut Reader) -> Vec<Line> {
    std::iter::from_fn(|| next(reader)).collect()
}

fn shorten(folder: &Path, which: u8, by: u8) {
    let mut segments: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    segments.sort();
    if let Some(segment) = segments.iter().rev().nth(usize::from(which % 3)) {
        let file = fs::File::options().write(true).open(segment).unwrap();
        file.set_len(file.metadata().unwrap().len().saturating_sub(by.into())).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let scratch = tempfile::tempdir().unwrap();
    let folder = || scratch.path().to_owned();
    let (mut writer, mut follower) = (Writer::new(folder(), Some(RETAINED)), Reader::at(folder(), 0));
    let (mut written, mut followed, mut time, mut is_cut) = (Vec::<Line>::new(), 0, 1, false);
    for step in input.split(|&byte| byte == b'\n').take(60) {
        match step {
            [tag @ (b'o' | b'e'), text @ ..] => {
                let tag = if *tag == b'o' { Tag::Out } else { Tag::Err };
                writer.push_at(time, tag, [text]);
                written.push((time, tag, text.into()));
                continue;
            }
            _ => writer.flush().unwrap(),
        }
        match step {
            [b'T', by, ..] => time += i64::from(*by as i8),
            [b'R', ..] => writer = Writer::new(folder(), Some(RETAINED)),
            [b'P', which, by, ..] => {
                shorten(scratch.path(), *which, *by);
                (writer, written, is_cut) = (Writer::new(folder(), Some(RETAINED)), Vec::new(), true);
            }
            [b'F', ..] if !is_cut => {
                let (is_new, lines) = (follower.offset() == 0, rest(&mut follower));
                let unread = &written[std::mem::replace(&mut followed, written.len())..];
                assert!(lines == unread || (follower.take_gap() || is_new) && unread.ends_with(&lines));
            }
            _ => {}
        }
    }
    writer.flush().unwrap();

    let kept = rest(&mut Reader::at(folder(), 0));
    assert!(written.ends_with(&kept) || is_cut && kept.ends_with(&written));
    assert!(written.is_empty() || kept.last() == written.last());
    let wanted = input.len() % 16;
    let (mut tail, count) = Reader::tail(folder(), wanted).unwrap();
    assert_eq!(count, wanted.min(kept.len()));
    for line in &kept[kept.len() - count..] {
        assert_eq!(next(&mut Reader::at(folder(), tail.offset())).as_ref(), Some(line));
        assert_eq!(next(&mut tail).as_ref(), Some(line));
    }
    assert_eq!(next(&mut tail), None);
});

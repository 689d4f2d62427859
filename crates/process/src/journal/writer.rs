use std::{
    io::{self, Write},
    path::PathBuf,
};

use fs_err::{File, os::unix::fs::FileExt};

use super::{HEADER, Tag, segment_path, segments, trim};
use crate::files;

const LARGEST_SEGMENT: u64 = 4 << 20;

pub struct Writer {
    folder: PathBuf,
    /// At least this many of the newest bytes are kept. With `None`, the reader trims.
    retain: Option<u64>,
    segment: Option<Segment>,
    unwritten: Vec<u8>,
    /// `unwritten` starts in the middle of a batch, which must end in the same segment.
    torn: bool,
    time: i64,
}

struct Segment {
    file: File,
    start: u64,
    length: u64,
}

impl Writer {
    pub fn new(folder: PathBuf, retain: Option<u64>) -> Self {
        Self { folder, retain, segment: None, unwritten: Vec::new(), torn: false, time: 0 }
    }

    /// Queues lines, which must hold no line feed, under the present time.
    pub fn push<'a>(&mut self, tag: Tag, lines: impl IntoIterator<Item = &'a [u8]>) {
        self.push_at(jiff::Timestamp::now().as_microsecond(), tag, lines);
    }

    pub fn push_at<'a>(&mut self, at: i64, tag: Tag, lines: impl IntoIterator<Item = &'a [u8]>) {
        let mut lines = lines.into_iter().peekable();
        if lines.peek().is_some() && (std::mem::replace(&mut self.time, at) != at || self.unwritten.is_empty()) {
            self.unwritten.extend_from_slice(format!("T{at}\n").as_bytes());
        }
        for line in lines {
            self.unwritten.push(tag as u8);
            self.unwritten.extend_from_slice(line);
            self.unwritten.push(b'\n');
        }
    }

    pub fn is_flushed(&self) -> bool {
        self.unwritten.is_empty()
    }

    /// After an error nothing is lost: the next call goes on where this one stopped.
    pub fn flush(&mut self) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            let largest = self.retain.map_or(LARGEST_SEGMENT, |retain| (retain / 10).min(LARGEST_SEGMENT));
            let segment = match self.segment.take() {
                Some(segment) if self.torn || segment.length < largest => segment,
                _ => self.open(largest)?,
            };
            let segment = self.segment.insert(segment);
            let written = segment.file.write(&self.unwritten)?;
            segment.length += written as u64;
            self.unwritten.drain(..written);
            self.torn = !self.unwritten.is_empty();
        }
        self.unwritten = Vec::new();
        Ok(())
    }

    /// The last segment, or a new one if that is full or in another format.
    fn open(&self, largest: u64) -> io::Result<Segment> {
        files::create_dir(&self.folder)?;
        let last = self.open_segment(segments(&self.folder)?.last().copied().unwrap_or(0))?;
        let mut header = [0; HEADER.len()];
        last.file.read_at(&mut header, 0)?;
        if last.length < largest && header == HEADER {
            return Ok(last);
        }
        let next = self.open_segment(last.start + last.length)?;
        if let Some(retain) = self.retain {
            trim(&self.folder, next.start.saturating_sub(retain))?;
        }
        Ok(next)
    }

    fn open_segment(&self, start: u64) -> io::Result<Segment> {
        let mut file = files::append(&segment_path(&self.folder, start))?;
        let mut last = [0];
        match file.metadata()?.len() {
            0 => file.write_all(HEADER)?,
            length if file.read_at(&mut last, length - 1)? == 1 && last != *b"\n" => file.write_all(b"\n")?,
            _ => {}
        }
        Ok(Segment { start, length: file.metadata()?.len(), file })
    }
}

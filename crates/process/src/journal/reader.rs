use std::{
    io::{self, Read, Seek, SeekFrom},
    path::PathBuf,
};

use super::{HEADER, Tag, segment_path, segments};

const CHUNK: u64 = 128 << 10;

pub struct Record<'a> {
    /// Microseconds since the epoch.
    pub at: i64,
    pub tag: Tag,
    pub text: &'a [u8],
}

/// Reads whole lines only, and holds no file open between calls.
#[derive(Clone)]
pub struct Reader {
    folder: PathBuf,
    segment: Option<u64>,
    /// The segments as last listed. All but the last were finished by then.
    listed: Vec<u64>,
    /// Whole lines, of which `buffer[used..]` are unread and start at `offset`.
    buffer: Vec<u8>,
    used: usize,
    offset: u64,
    /// Records before this offset are passed over. Reading starts at a segment's top, to learn the time.
    from: u64,
    time: i64,
    gap: bool,
}

impl Reader {
    pub fn at(folder: PathBuf, from: u64) -> Self {
        Self {
            folder,
            segment: None,
            listed: Vec::new(),
            buffer: Vec::new(),
            used: 0,
            offset: 0,
            from,
            time: 0,
            gap: false,
        }
    }

    /// A reader of the last `wanted` records, and how many there are of those.
    pub fn tail(folder: PathBuf, wanted: usize) -> io::Result<(Self, usize)> {
        let (mut from, mut found) = (super::end(&folder)?, 0);
        for start in segments(&folder)?.into_iter().rev() {
            let (mut reader, mut offsets) = (Self::at(folder.clone(), start), Vec::new());
            while found < wanted && reader.peek()?.is_some() && reader.offset < from {
                offsets.push(reader.offset);
                reader.read()?;
            }
            let taken = offsets.len().min(wanted - found);
            from = offsets.get(offsets.len() - taken).copied().unwrap_or(from);
            found += taken;
        }
        Ok((Self::at(folder, from), found))
    }

    /// Where a new reader must start to get the records that this one has not returned.
    pub fn offset(&self) -> u64 {
        self.offset.max(self.from)
    }

    /// Whether records were trimmed away before this reader got to them.
    pub fn take_gap(&mut self) -> bool {
        std::mem::take(&mut self.gap)
    }

    pub fn read(&mut self) -> io::Result<Option<Record<'_>>> {
        let Some(tag) = self.seek_record()? else { return Ok(None) };
        let line = self.take_line();
        Ok(Some(Record { at: self.time, tag, text: &self.buffer[line.start + 1..line.end] }))
    }

    /// The time of the next record.
    pub fn peek(&mut self) -> io::Result<Option<i64>> {
        Ok(self.seek_record()?.map(|_| self.time))
    }

    fn seek_record(&mut self) -> io::Result<Option<Tag>> {
        while self.used < self.buffer.len() || self.fill()? {
            if let Some(tag) = Tag::from_byte(self.buffer[self.used]).filter(|_| self.offset >= self.from) {
                return Ok(Some(tag));
            }
            let line = self.take_line();
            match &self.buffer[line] {
                [b'T', digits @ ..] => self.time = String::from_utf8_lossy(digits).parse().unwrap_or(self.time),
                version @ [b'V', ..] if !HEADER.starts_with(version) => {
                    return Err(io::Error::other(format!("{} was written by a newer Ostler", self.folder.display())));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn take_line(&mut self) -> std::ops::Range<usize> {
        let start = self.used;
        let length = memchr::memchr(b'\n', &self.buffer[start..]).expect("the buffer holds whole lines");
        self.used += length + 1;
        self.offset += length as u64 + 1;
        start..start + length
    }

    /// Loads the next whole lines. Returns false at the end.
    fn fill(&mut self) -> io::Result<bool> {
        (self.buffer, self.used) = (Vec::new(), 0);
        while let Some(start) = self.segment.map_or_else(|| self.find_segment(), |start| Ok(Some(start)))? {
            let mut file = match fs_err::File::open(segment_path(&self.folder, start)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    (self.from, self.segment) = (self.offset(), None);
                    continue;
                }
                file => file?,
            };
            file.seek(SeekFrom::Start(self.offset - start))?;
            loop {
                let seen = self.buffer.len();
                if file.by_ref().take(CHUNK).read_to_end(&mut self.buffer)? == 0 {
                    break;
                }
                if let Some(last) = memchr::memrchr(b'\n', &self.buffer[seen..]) {
                    self.buffer.truncate(seen + last + 1);
                    return Ok(true);
                }
            }
            self.buffer = Vec::new();
            // After a power cut, a segment may end before the next one starts.
            match self.listed.iter().find(|&&next| next > start) {
                Some(&next) => self.offset = next,
                None if self.offset == start || !segment_path(&self.folder, self.offset).exists() => break,
                None => {}
            }
            self.segment = Some(self.offset);
        }
        Ok(false)
    }

    fn find_segment(&mut self) -> io::Result<Option<u64>> {
        self.listed = segments(&self.folder)?;
        self.segment = self.listed.iter().rfind(|&&start| start <= self.from).or(self.listed.first()).copied();
        self.offset = self.segment.unwrap_or(0);
        self.gap |= self.from > 0 && self.offset > self.from;
        Ok(self.segment)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_that_a_power_cut_shortened_hides_no_later_one() {
        for (left, expected) in [("V1\noa\nob", "ac"), ("V1\noa\n", "ac"), ("V1\noa\n\0\0\0", "ac"), ("", "c")] {
            let folder = tempfile::tempdir().unwrap();
            fs_err::write(segment_path(folder.path(), 0), left).unwrap();
            fs_err::write(segment_path(folder.path(), 9), "V1\noc\n").unwrap();
            let mut reader = Reader::at(folder.path().into(), 0);
            let texts: Vec<_> = std::iter::from_fn(|| reader.read().unwrap().map(|record| record.text[0])).collect();
            assert_eq!((&texts[..], reader.offset()), (expected.as_bytes(), 15));
        }
    }
}

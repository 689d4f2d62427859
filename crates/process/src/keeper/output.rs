//! From an agent's pipes to its journals.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use memchr::{memchr_iter, memmem, memrchr};
use rustix::{buffer::spare_capacity, io::Errno};

use crate::{
    Masker,
    journal::{Tag, Writer},
    protocol::{LONGEST_LOG_LINE, LONGEST_MESSAGE, Notice, Spawn},
};

const READ_SIZE: usize = 16 << 10;

pub struct Journals {
    log: Writer,
    protocol: Writer,
    masker: Masker,
    markers: Vec<String>,
    stalled: bool,
    /// The start of standard error, where a sandbox that fails says why.
    pub first_words: Vec<u8>,
}

/// The lines of a text that has no final line feed.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr_iter(b'\n', text).chain([text.len()]).map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

impl Journals {
    pub fn new(spawn: &Spawn) -> Self {
        Self {
            log: Writer::new(spawn.stall.log(), Some(spawn.log_size)),
            protocol: Writer::new(spawn.stall.protocol(spawn.id), None),
            masker: Masker::new(&spawn.secrets),
            markers: spawn.markers.clone(),
            stalled: false,
            first_words: Vec::new(),
        }
    }

    pub fn notice(&mut self, notice: &Notice) {
        self.protocol.push(Tag::Own, serde_json::to_vec(notice).ok().as_deref());
    }

    pub fn messages(&mut self, tag: Tag, text: &[u8]) {
        self.protocol.push(tag, lines(text));
    }

    pub fn log(&mut self, tag: Tag, text: &[u8]) {
        if tag == Tag::Err && self.first_words.is_empty() {
            self.first_words = self.masker.mask(text).iter().take(1024).copied().collect();
        }
        self.log.push(tag, lines(&self.masker.mask(text)).map(|line| line.strip_suffix(b"\r").unwrap_or(line)));
    }

    fn copy_marked(&mut self, tag: Tag, text: &[u8]) {
        let finders = self.markers.iter().map(memmem::Finder::new);
        let finders: Vec<_> = finders.filter(|finder| finder.find(text).is_some()).collect();
        if !finders.is_empty() {
            self.protocol
                .push(tag, lines(text).filter(|line| finders.iter().any(|finder| finder.find(line).is_some())));
        }
    }

    pub fn are_flushed(&self) -> bool {
        self.protocol.is_flushed() && self.log.is_flushed()
    }

    /// The log goes first, so that whoever reads that an agent has ended can read its last words.
    pub fn flush(&mut self) -> io::Result<()> {
        let logged = self.log.flush();
        let flushed = self.protocol.flush().and(logged);
        self.stalled = flushed.is_err();
        flushed
    }

    pub fn are_stalled(&self) -> bool {
        self.stalled
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Text,
    Messages,
    /// The output of a command run beside the agent. It is logged and no more.
    Aside,
}

/// A pipe that the agent writes to.
pub struct Output {
    pipe: OwnedFd,
    tag: Tag,
    content: Content,
    /// The start of a line.
    pending: Vec<u8>,
    /// `pending` continues a line that was too long.
    overflowed: bool,
}

#[derive(PartialEq, Eq)]
pub enum Pumped {
    Some,
    Nothing,
    End,
}

impl Output {
    pub fn new(pipe: OwnedFd, tag: Tag, content: Content) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        crate::os::system().shrink_pipe(pipe.as_fd());
        Ok(Self { pipe, tag, content, pending: Vec::new(), overflowed: false })
    }

    /// Reads once.
    pub fn pump(&mut self, journals: &mut Journals) -> Pumped {
        let known = self.pending.len();
        self.pending.reserve(READ_SIZE);
        match rustix::io::read(&self.pipe, spare_capacity(&mut self.pending)) {
            Ok(1..) => {}
            Err(Errno::AGAIN | Errno::INTR) => return Pumped::Nothing,
            Ok(0) | Err(_) => {
                self.finish(journals);
                return Pumped::End;
            }
        }
        if let Some(last) = memrchr(b'\n', &self.pending[known..]) {
            self.record(known + last, journals);
            self.pending = self.pending[known + last + 1..].to_vec();
        }
        match self.content {
            Content::Messages if self.pending.len() > LONGEST_MESSAGE => {
                if !std::mem::replace(&mut self.overflowed, true) {
                    journals.notice(&Notice::Oversized);
                }
                self.pending = Vec::new();
            }
            Content::Text | Content::Aside if self.pending.len() > LONGEST_LOG_LINE => {
                let settled = journals.masker.settled(&self.pending);
                let starts_character = |&at: &usize| self.pending.get(at).is_some_and(|byte| byte & 0xc0 != 0x80);
                let whole = (settled.saturating_sub(4)..settled).rfind(starts_character).unwrap_or(settled);
                let cut = journals.masker.settled(&self.pending[..whole]);
                self.record(cut, journals);
                self.pending.drain(..cut);
                self.overflowed = true;
            }
            _ => {}
        }
        Pumped::Some
    }

    /// Records a last line that has no line feed.
    pub fn finish(&mut self, journals: &mut Journals) {
        if !self.pending.is_empty() {
            self.record(self.pending.len(), journals);
            self.pending.clear();
        }
    }

    fn record(&mut self, length: usize, journals: &mut Journals) {
        let text = &self.pending[..length];
        let whole_lines = match std::mem::take(&mut self.overflowed) {
            true => memchr::memchr(b'\n', text).map(|end| &text[end + 1..]),
            false => Some(text),
        };
        if self.content != Content::Messages {
            journals.log(self.tag, text);
        }
        match (self.content, whole_lines) {
            (Content::Messages, Some(text)) => journals.messages(self.tag, text),
            (Content::Text, Some(text)) => journals.copy_marked(self.tag, text),
            _ => {}
        }
    }
}

impl AsFd for Output {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}

//! Replies and tool calls as lines of the agent's log.
//!
//! A new daemon reads again whatever the last one had not committed. Each line bears the time of the journal record
//! that it came from, so the lines that are in the log already can be told and passed over.

use jiff::Timestamp;
use ostler_core::status::TranscriptLine;
use ostler_process::journal::{Reader, Tag};

use crate::agent::Supervisor;

const LONGEST_LINE: usize = 64 << 10;

/// The time of the last line that an earlier daemon logged, and how many it logged at that time.
#[derive(Default)]
pub struct Position {
    at: i64,
    count: usize,
}

impl Supervisor {
    fn transcript_end(&self) -> Position {
        let mut end = Position::default();
        if let Ok((mut reader, _)) = Reader::tail(self.stall().notes(), 10_000) {
            while let Ok(Some(record)) = reader.read() {
                if matches!(record.tag, Tag::Out | Tag::In) {
                    end = Position { at: record.at, count: if record.at == end.at { end.count + 1 } else { 1 } };
                }
            }
        }
        end
    }

    pub(in crate::agent) fn find_transcript_end(&mut self) {
        let mut end = self.transcript_end();
        let (at, committed) = self.conversation().logged;
        end.count = end.count.saturating_sub(if at == end.at { committed } else { 0 });
        if let Some(talk) = self.talk() {
            talk.transcript = Position { ..end };
        }
    }

    /// Logs the lines that an earlier daemon could store, but not write.
    pub fn restore_transcript(&mut self) {
        if self.status.unwritten.is_empty() {
            return;
        }
        let Position { at, count } = self.transcript_end();
        for line in std::mem::take(&mut self.status.unwritten).into_iter().filter(|line| line.place > (at, count)) {
            self.queue_line(line);
        }
    }

    fn queue_line(&mut self, line: TranscriptLine) {
        self.notes().push_at(line.place.0, if line.is_reply { Tag::Out } else { Tag::In }, [line.text.as_bytes()]);
        self.status.unwritten.push(line);
    }

    /// Until this succeeds, the queued lines are stored with the status.
    pub(in crate::agent) fn write_transcript(&mut self) {
        if !self.status.unwritten.is_empty() && self.notes().flush().is_ok() {
            self.status.unwritten = Vec::new();
        }
    }

    fn log_once(&mut self, tag: Tag, text: &str, at: Timestamp) {
        let at = at.as_microsecond();
        for line in text.split('\n') {
            let logged = &mut self.conversation().logged;
            *logged = (at, if logged.0 == at { logged.1 + 1 } else { 1 });
            let place = *logged;
            let Some(end) = self.talk().map(|talk| &mut talk.transcript) else { return };
            if at == end.at && end.count > 0 {
                end.count -= 1;
            } else if at >= end.at {
                self.queue_line(TranscriptLine { place, is_reply: tag == Tag::Out, text: line.into() });
            }
        }
    }

    /// A line about the conversation, after any reply text before it.
    pub(super) fn annotate(&mut self, text: &str, at: Timestamp) {
        self.transcribe("", true, at);
        self.log_once(Tag::In, &self.mask(text), at);
    }

    pub(in crate::agent) fn transcribe(&mut self, more: &str, is_end: bool, at: Timestamp) {
        let Some(run) = &self.run else { return };
        let unlogged = &mut self.status.spawn.conversation.unlogged;
        unlogged.push_str(more);
        if !is_end && !more.contains('\n') && unlogged.len() < LONGEST_LINE {
            return;
        }
        let settled = if is_end { unlogged.len() } else { run.masker.settled(unlogged.as_bytes()) };
        let held = unlogged.split_off(settled);
        let mut ready = run.masker.mask_str(unlogged);
        let partial = ready.rfind('\n').map_or(0, |end| end + 1);
        let waits = !is_end && ready.len() - partial < LONGEST_LINE;
        *unlogged = if waits { ready.split_off(partial) + &held } else { held };
        if !ready.is_empty() {
            self.log_once(Tag::Out, ready.strip_suffix('\n').unwrap_or(&ready), at);
        }
    }
}

//! Reading a keeper's protocol journal: its notices, and the agent's usage lines.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use ostler_core::{
    lifecycle::State,
    manifest::{MeteringSource, Probe},
    usage::Totals,
    usage_line::{self, UsageLine},
};
use ostler_ledger::{Change, LineRecord};
use ostler_process::{
    journal::{Record, Tag},
    protocol::Notice,
};

use super::Supervisor;

/// Bytes read before other agents get a turn.
const BATCH: u64 = 64 << 10;
/// Lines that may wait for the ledger before reading does.
const BACKLOG: usize = 50_000;

/// The sequence and counts of lines that the ledger may not have committed yet.
#[derive(Default)]
pub struct Recent(BTreeSet<[u64; 4]>);

/// The first few faults are logged, then ever fewer.
fn worth_logging(count: u64) -> bool {
    count <= 20 || count.is_power_of_two()
}

impl Supervisor {
    pub(super) fn forget_committed_lines(&mut self) {
        if let Some(live) = self.live.as_mut().filter(|_| self.shared.ledger.committed() >= self.ticket) {
            live.recent.0.clear();
        }
    }

    /// Reads one batch. Returns whether there is more, and whether the ledger must catch up first.
    pub(super) fn read_journal(&mut self, stalled: bool) -> (bool, bool) {
        self.forget_committed_lines();
        self.keep_house();
        let (mut text, mut more) = (Vec::new(), true);
        let start = self.status.spawn.journal;
        while self.status.spawn.journal < start + BATCH {
            let Some(live) = &mut self.live else { return (false, false) };
            live.stalled = stalled;
            let (tag, at) = match live.journal.read() {
                Ok(Some(Record { tag, at, text: line })) => {
                    line.clone_into(&mut text);
                    (tag, Timestamp::from_microsecond(at).unwrap_or_default())
                }
                Ok(None) => {
                    (live.caught_up, more) = (live.caught_up || !stalled, false);
                    break;
                }
                Err(error) => {
                    // Usage that cannot be read cannot be held to a budget.
                    let detail = format!("cannot read the agent's journal: {error}");
                    self.end_with(ostler_core::event::Cause::Crashed { detail }, std::time::Duration::from_secs(1));
                    return (false, false);
                }
            };
            let offset = std::mem::replace(&mut self.status.spawn.journal, live.journal.offset());
            match tag {
                Tag::Own => serde_json::from_slice(&text).into_iter().for_each(|notice| self.on_notice(notice, at)),
                Tag::In => self.on_said(&text, offset),
                Tag::Out if self.speaks_acp() => self.on_heard(&text, at),
                Tag::Out | Tag::Err => self.on_marked_line(tag, &text, at),
            }
        }
        self.write_transcript();
        self.enforce();
        self.answer_questions();
        (more, self.live.as_ref().is_some_and(|live| live.recent.0.len() > BACKLOG))
    }

    fn on_notice(&mut self, notice: Notice, at: Timestamp) {
        let Some(live) = &mut self.live else { return };
        match notice {
            Notice::Started { process, keeper } => {
                let spawn = &mut self.status.spawn;
                (spawn.process, spawn.keeper, spawn.started_at) = (process, keeper, Some(at));
                self.watch_launch();
            }
            Notice::NotStarted { reason, missing } => self.not_started(&reason, missing),
            Notice::Delivered { id, closed } => {
                live.undelivered.take_if(|latest| *latest <= id);
                let failure = closed.then(|| "it has closed its standard input".into());
                if let Some(waiter) = live.awaited.remove(&id) {
                    let _ = waiter.send(failure);
                }
            }
            Notice::Ran { id, failure } => match live.awaited.remove(&id) {
                Some(waiter) => drop(waiter.send(failure)),
                None => failure.into_iter().for_each(|it| self.note(&format!("engine: the adapter's command {it}"))),
            },
            Notice::Oversized => self.on_oversized(),
            Notice::Ended { exit, ordered, forced } => self.ended(exit, ordered, forced, at),
        }
    }

    pub(super) fn on_marked_line(&mut self, tag: Tag, text: &[u8], at: Timestamp) {
        let manifest = &self.registration.manifest;
        let counted_stream = tag == Tag::Out || self.speaks_acp();
        if let Some(Probe::LogContains { line }) = manifest.readiness.as_ref().map(|check| &check.probe)
            && self.status.state == State::Starting
            && counted_stream
            && String::from_utf8_lossy(text).contains(line)
        {
            self.passed_readiness();
        }
        if self.metering() == MeteringSource::Observed {
            return;
        }
        match usage_line::parse(text) {
            Ok(None) => {}
            Ok(Some(line)) if counted_stream => self.count(line, at),
            Ok(Some(_)) => self.reject("it was printed on stderr, not stdout"),
            Err(problem) => self.reject(&problem),
        }
    }

    fn reject(&mut self, problem: &str) {
        let flaws = &mut self.status.flaws;
        (flaws.rejected, flaws.last_problem) = (flaws.rejected + 1, Some(problem.into()));
        let count = flaws.rejected;
        if worth_logging(count) {
            self.note(&format!("engine: a usage line was not counted ({count} in this run): {problem}"));
        }
    }

    fn count(&mut self, UsageLine { sequence, tokens, model }: UsageLine, at: Timestamp) {
        let Some(live) = &mut self.live else { return };
        let (agent, spawn, key) =
            (self.account.id, self.status.spawn.id, [sequence, tokens.input, tokens.output, tokens.cached]);
        let mut reused = false;
        if Some(sequence) <= self.status.spawn.sequence {
            // If the ledger cannot be asked, the line is counted: a budget errs on the safe side.
            let (used, same) =
                self.shared.ledger.lookup().find_line(agent, spawn, sequence, &tokens).unwrap_or_default();
            if same || live.recent.0.contains(&key) {
                return;
            }
            reused = used || live.recent.0.range([sequence, 0, 0, 0]..).next().is_some_and(|next| next[0] == sequence);
        }
        live.recent.0.insert(key);
        self.status.spawn.sequence = self.status.spawn.sequence.max(Some(sequence));
        if reused {
            self.status.flaws.reused_sequences += 1;
            if worth_logging(self.status.flaws.reused_sequences) {
                self.note(&format!(
                    "engine: usage sequence {sequence} was repeated with other counts; both are counted"
                ));
            }
        }
        let (terms, run) = (self.account.terms(), self.status.run);
        let nanos = terms.price_line(tokens, model.as_deref().unwrap_or_default());
        let day = self.account.charge(run, at, &Totals::of(&tokens, nanos));
        if nanos.is_none() {
            self.account.lose_count_of_dollars();
        }
        let model = match model.zip(self.run.as_ref()) {
            Some((model, run)) => Arc::from(run.masker.mask_str(&model)),
            None => terms.model.clone(),
        };
        let (at, caller, pool) = (at.as_microsecond(), self.account.caller().cloned(), self.account.pool());
        let record = LineRecord { agent, caller, pool, run, spawn, sequence, at, day, model, tokens, nanos, reused };
        self.unsaved.push(Change::Line(record));
        if self.status.state == State::Stopping {
            self.cut_stop_short();
        }
    }
}

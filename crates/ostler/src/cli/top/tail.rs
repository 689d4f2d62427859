//! The end of one agent's log.

use std::collections::VecDeque;

use ostler::{
    Name, Result,
    api::{LogPage, LogQuery, LogRecord},
};

use super::feeds::{Feeds, Follow};
use crate::cli::inert;

const MOST_LINES: usize = 2000;
const LONGEST_LINE: usize = 4000;

#[derive(Default)]
pub struct Tail {
    pub agent: Option<Name>,
    /// Safe to show.
    pub lines: VecDeque<LogRecord>,
    /// How many of the newest lines that match `search` are scrolled out of sight.
    pub back: usize,
    pub search: String,
    pub is_loaded: bool,
    end: Option<[u64; 2]>,
    number: u64,
    follow: Option<Follow>,
    /// The daemon ends a follow when the agent pauses or stops. One that has changed since may have more to say.
    pub stale: bool,
}

impl Tail {
    pub fn show(&mut self, agent: Option<&Name>, feeds: &Feeds) {
        if self.agent.as_ref() != agent {
            *self = Self { agent: agent.cloned(), number: self.number + 1, stale: true, ..Self::default() };
        }
        if let Some(agent) = agent.filter(|_| self.stale && self.follow.is_none()) {
            let query = LogQuery { tail: Some(MOST_LINES), follow: true, after: self.end, ..LogQuery::default() };
            (self.follow, self.stale) = (Some(feeds.follow(self.number, agent.clone(), query)), false);
        }
    }

    pub fn take(&mut self, number: u64, page: Result<Option<LogPage>>) -> Result<()> {
        if number != self.number {
            return Ok(());
        }
        let Ok(Some(LogPage { lines, end })) = page else {
            self.follow = None;
            return page.map(drop);
        };
        let surplus = lines.len().saturating_sub(MOST_LINES);
        for LogRecord(at, stream, text) in lines.into_iter().skip(surplus) {
            let kept = &text[..text.floor_char_boundary(LONGEST_LINE)];
            let shown = inert::line(kept) + if kept.len() < text.len() { "…" } else { "" };
            self.back += usize::from(self.back > 0 && holds(&shown, &self.search));
            self.lines.push_back(LogRecord(at, stream, shown));
        }
        self.lines.drain(..self.lines.len().saturating_sub(MOST_LINES));
        (self.end, self.is_loaded) = (Some(end), true);
        Ok(())
    }

    pub fn matches(&self) -> impl DoubleEndedIterator<Item = &LogRecord> {
        self.lines.iter().filter(|line| holds(&line.2, &self.search))
    }
}

/// In any letter case.
pub fn holds(text: &str, search: &str) -> bool {
    search.is_empty() || text.to_lowercase().contains(&search.to_lowercase())
}

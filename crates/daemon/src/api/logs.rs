//! An agent's log: its own output and Ostler's notes, merged by time.

use std::io;

use ostler_core::{
    Context, Name, Result,
    api::{LogPage, LogQuery, LogRecord},
    documents::LogStream,
    lifecycle::State,
};
use ostler_process::{
    Stall,
    journal::{Reader, Tag},
};

use super::connection::Outgoing;
use crate::{agent::Agent, fleet::Fleet};

const PAGE_BYTES: usize = 256 << 10;

struct Log {
    readers: [Reader; 2],
    /// Each journal gives the whole tail that was asked for, so the merged one starts with lines too many.
    skip: usize,
    since: i64,
}

impl Log {
    fn open(stall: &Stall, query: &LogQuery) -> io::Result<Self> {
        let since = query.since.map_or(0, |since| since.as_microsecond());
        let (Some(tail), None) = (query.tail, query.after) else {
            let [output, notes] = query.after.unwrap_or_default();
            return Ok(Self {
                readers: [Reader::at(stall.log(), output), Reader::at(stall.notes(), notes)],
                skip: 0,
                since,
            });
        };
        let ((output, first), (notes, second)) = (Reader::tail(stall.log(), tail)?, Reader::tail(stall.notes(), tail)?);
        Ok(Self { readers: [output, notes], skip: (first + second).saturating_sub(tail), since })
    }

    /// The next lines, and whether more are ready.
    fn page(&mut self) -> io::Result<(LogPage, bool)> {
        let (mut lines, mut size, mut next) = (Vec::new(), 0, [self.readers[0].peek()?, self.readers[1].peek()?]);
        while size < PAGE_BYTES {
            let Some((at, which)) = (0..2).filter_map(|which| Some((next[which]?, which))).min() else { break };
            let reader = &mut self.readers[which];
            if reader.take_gap() {
                lines.push(LogRecord(at, LogStream::Engine, "engine: older lines were rotated away unread".into()));
            }
            let Some(record) = reader.read()? else { break };
            if self.skip > 0 {
                self.skip -= 1;
            } else if at >= self.since {
                let stream = match record.tag {
                    Tag::Out => LogStream::Out,
                    Tag::Err => LogStream::Err,
                    Tag::In | Tag::Own => LogStream::Engine,
                };
                size += record.text.len() + 32;
                lines.push(LogRecord(at, stream, String::from_utf8_lossy(record.text).into_owned()));
            }
            next[which] = reader.peek()?;
        }
        Ok((LogPage { lines, end: self.readers.each_ref().map(Reader::offset) }, size >= PAGE_BYTES))
    }
}

async fn off_thread<T: Send + 'static>(read: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(read).await.cannot("read the log")?.cannot("read the log")
}

/// A follow ends once the agent is paused or its run is over.
pub async fn send(agent: Agent, query: LogQuery, to: &mut Outgoing) -> Result<()> {
    let is_active = |agent: &Agent| agent.peek().status().run_is_open() && agent.peek().status().state != State::Paused;
    send_while(agent, query, is_active, to).await
}

/// A follow goes on through pauses and from run to run, until the agent is removed.
pub async fn watch(fleet: &Fleet, name: &Name, query: LogQuery, to: &mut Outgoing) -> Result<()> {
    send_while(fleet.get(name)?, query, |agent| fleet.get(name).is_ok_and(|now| now.is(agent)), to).await
}

async fn send_while(agent: Agent, query: LogQuery, holds: impl Fn(&Agent) -> bool, to: &mut Outgoing) -> Result<()> {
    let key = query.caller.as_ref().map(|caller| agent.peek().guest_key(caller)).transpose()?;
    let (stall, follow, mut changes) = (agent.peek().stall(), query.follow, agent.changes());
    let stall = key.as_ref().map_or(stall.clone(), |key| stall.guest(key));
    let newest = [stall.log(), stall.notes()].map(|folder| ostler_process::journal::end(&folder).unwrap_or(0));
    let mut log = off_thread(move || Log::open(&stall, &query)).await?;
    loop {
        changes.mark_unchanged();
        let writer = key.as_ref().and_then(|key| agent.peek().guest_at(key)).unwrap_or_else(|| agent.clone());
        let mut written = writer.changes();
        let goes_on = follow && holds(&agent);
        let (page, more);
        ((page, more), log) = off_thread(move || Ok((log.page()?, log))).await?;
        // Without a follow, an agent that writes faster than the client reads must not keep it for ever.
        let has_all = !follow && page.end[0] >= newest[0] && page.end[1] >= newest[1];
        to.item(page).await?;
        if has_all || !(more || goes_on) {
            return to.reply(()).await;
        }
        if !more {
            tokio::select! {
                _ = changes.changed() => {}
                _ = written.changed() => {}
            }
        }
    }
}

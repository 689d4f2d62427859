//! Logs, events and calls.

use jiff::Timestamp;
use ostler_core::{
    ErrorKind, Name,
    api::{CallQuery, LogPage, LogQuery, LogRecord, Request},
    documents::{Calls, LogLine, Outcome, Version},
    event::{Event, Numbered},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Call, Document, Result};
use crate::web::answers::{Feed, Message, parse};

const MOST: u32 = 100_000;

fn count(name: &str, given: Option<u32>) -> Result<u32> {
    match given.unwrap_or(1000) {
        count @ ..=MOST => Ok(count),
        _ => Err(ErrorKind::Usage.error(format!("{name} may be {MOST} at most")).into()),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogFilter {
    /// How many of the newest lines to read: 1,000 by default, and 100,000 at most.
    tail: Option<u32>,
    #[schemars(with = "Option<String>")]
    since: Option<Timestamp>,
    /// Of the lines read, give only those that hold this text, in any letter case.
    search: Option<String>,
    /// A `next` from an earlier answer. It takes the place of `tail`.
    after: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Log {
    lines: Vec<LogLine>,
    /// Where to go on from.
    next: String,
}

fn place(text: &str) -> Option<[u64; 2]> {
    let (output, notes) = text.split_once('-')?;
    Some([output.parse().ok()?, notes.parse().ok()?])
}

impl LogFilter {
    /// The query, and what makes a [`Log`] of each page that answers it.
    fn split(self, call: &Call, follow: bool) -> Result<(LogQuery, impl Fn(LogPage) -> Log + use<>)> {
        let (name, search) = (call.name()?, self.search.map(|text| text.to_lowercase()));
        let after = call.resumed(self.after, place)?;
        let query =
            LogQuery { tail: Some(count("tail", self.tail)? as usize), since: self.since, follow, caller: None, after };
        Ok((query, move |LogPage { lines, end: [output, notes] }| {
            let is_wanted = |line: &LogRecord| search.as_ref().is_none_or(|it| line.2.to_lowercase().contains(it));
            let line = |LogRecord(at, stream, text)| {
                let at = Timestamp::from_microsecond(at).unwrap_or_default();
                LogLine { schema_version: Version, instance: name.clone(), stream, at, text }
            };
            Log { lines: lines.into_iter().filter(is_wanted).map(line).collect(), next: format!("{output}-{notes}") }
        }))
    }
}

pub async fn logs(call: Call, filter: LogFilter) -> Result<Document<Log>> {
    let (query, read) = filter.split(&call, false)?;
    let mut log = Log { lines: Vec::new(), next: String::new() };
    let keep = |page| {
        let Log { lines, next } = read(page);
        log.lines.extend(lines);
        log.next = next;
        log.lines.len() <= MOST as usize
    };
    call.gather(Request::Logs { name: call.name()?, query }, keep).await?;
    Ok(log.into())
}

pub async fn stream_logs(call: Call, filter: LogFilter) -> Result<Feed<Log>> {
    let (query, read) = filter.split(&call, true)?;
    let messages = move |item: String| {
        let log = read(parse(&item)?);
        Ok(vec![Message(Some(log.next.clone()), log.into())])
    };
    Ok(Feed::of(call.begin(Request::WatchLogs { name: call.name()?, query })?, messages).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventFilter {
    /// The cursor of the last event seen. Without it, events begin with the oldest.
    after: Option<u64>,
    agent: Option<Name>,
}

#[derive(Serialize, JsonSchema)]
pub struct Events {
    events: Vec<Numbered<Event>>,
    /// The `after` of the next page. A page with no events is the last.
    next: u64,
}

pub async fn events(call: Call, EventFilter { after, agent }: EventFilter) -> Result<Document<Events>> {
    let (after, mut events) = (after.unwrap_or(0), Vec::<Numbered<Event>>::new());
    let keep = |more: Vec<_>| {
        events.extend(more);
        events.len() < 1000
    };
    call.gather(Request::Events { after, agent, follow: false }, keep).await?;
    Ok(Events { next: events.last().map_or(after, |event| event.cursor), events }.into())
}

async fn event_feed(call: &Call, request: Request, after: u64) -> Result<Feed<Numbered<Event>>> {
    let messages = move |item: String| {
        let unseen = parse::<Vec<Numbered<Event>>>(&item)?.into_iter().filter(|event| event.cursor > after);
        Ok(unseen.map(|event| Message(Some(event.cursor.to_string()), event.into())).collect())
    };
    Ok(Feed::of(call.begin(request)?, messages).await?)
}

fn cursor(call: &Call, given: Option<u64>) -> Result<u64> {
    Ok(call.resumed(None, |id| id.parse().ok())?.or(given).unwrap_or(0))
}

pub async fn stream_events(call: Call, EventFilter { after, agent }: EventFilter) -> Result<Feed<Numbered<Event>>> {
    let after = cursor(&call, after)?;
    event_feed(&call, Request::Events { after, agent, follow: true }, after).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tail {
    /// How many past events to begin with: 1,000 by default, and 4,000 at most.
    tail: Option<u32>,
}

pub async fn stream_history(call: Call, Tail { tail }: Tail) -> Result<Feed<Numbered<Event>>> {
    let request = Request::WatchHistory { name: call.name()?, tail: count("tail", tail)? };
    event_feed(&call, request, cursor(&call, None)?).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallFilter {
    agent: Option<Name>,
    /// Only models whose name holds this text.
    model: Option<String>,
    outcome: Option<Outcome>,
    #[schemars(with = "Option<String>")]
    since: Option<Timestamp>,
    /// 1,000 by default, and 100,000 at most.
    limit: Option<u32>,
}

pub async fn calls(call: Call, filter: CallFilter) -> Result<Document<Calls>> {
    let CallFilter { agent, model, outcome, since, limit } = filter;
    call.relay(Request::Calls(CallQuery { agent, model, outcome, since, limit: count("limit", limit)? })).await
}

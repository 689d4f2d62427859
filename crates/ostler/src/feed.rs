//! Events and log lines, as they come.

use std::{
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll, ready},
};

use jiff::Timestamp;
use ostler_core::{
    Context as _, Name, Result,
    api::{LogPage, LogQuery, LogRecord, Request},
    documents::{LogLine, Version},
    event::{Event, Numbered},
};
use tokio::sync::mpsc;

use crate::{Async, Blocking, Client, Mode, mode::Errand};

/// Which events to get.
#[derive(Clone, Debug)]
pub struct Subscription {
    /// The cursor of the last event that was handled, or 0 for all.
    pub after: u64,
    /// Only this agent's events.
    pub agent: Option<Name>,
    /// Whether to wait for new events, once the stored ones have been given.
    pub follow: bool,
}

impl Subscription {
    /// Every event after `cursor`: first those that are stored, then each new one.
    pub fn after(cursor: u64) -> Self {
        Self { after: cursor, agent: None, follow: true }
    }
}

/// Records in order, each once, across restarts of the daemon. An error is the last item.
///
/// A blocking feed is an [`Iterator`], and must not be read on an async runtime's thread. An async one is a
/// [`futures_util::Stream`]. Records are read from disk at the reader's pace, so a slow reader misses nothing and
/// delays nobody.
pub struct Feed<T, M = Blocking> {
    batches: mpsc::Receiver<Result<Vec<T>>>,
    batch: std::vec::IntoIter<T>,
    _errand: Option<Errand>,
    mode: PhantomData<M>,
}

type Deliver<'a, T> = &'a dyn Fn(Vec<T>) -> Result<()>;

impl<T: Send + 'static, M> Feed<T, M> {
    fn of(client: Client, read: impl FnOnce(&Client, Deliver<T>) -> Result<()> + Send + 'static) -> Self {
        let (sender, batches) = mpsc::channel(1);
        let unstarted = sender.clone();
        let errand = Errand::begin(client, move |client| {
            if let Err(error) = read(client, &|batch| sender.blocking_send(Ok(batch)).cannot("reach the reader")) {
                let _ = sender.blocking_send(Err(error));
            }
        });
        let _errand = errand.map_err(|error| unstarted.try_send(Err(error))).ok();
        Self { batches, batch: Vec::new().into_iter(), _errand, mode: PhantomData }
    }
}

impl<T> Feed<T> {
    /// The records in the groups that they arrive in, for a reader that writes each group at once.
    pub fn batches(mut self) -> impl Iterator<Item = Result<Vec<T>>> {
        let begun = Ok(self.batch.by_ref().collect());
        std::iter::once(begun).chain(std::iter::from_fn(move || self.next_batch()))
    }

    fn next_batch(&mut self) -> Option<Result<Vec<T>>> {
        self.batches.blocking_recv()
    }
}

impl<T> Iterator for Feed<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        while self.batch.len() == 0 {
            match self.next_batch()? {
                Ok(batch) => self.batch = batch.into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
        self.batch.next().map(Ok)
    }
}

impl<T: Unpin> Feed<T, Async> {
    /// The next record. It loses nothing if it is cancelled.
    pub async fn recv(&mut self) -> Option<Result<T>> {
        futures_util::StreamExt::next(self).await
    }
}

impl<T: Unpin> futures_util::Stream for Feed<T, Async> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        while self.batch.len() == 0 {
            let Some(batch) = ready!(self.batches.poll_recv(context)) else { return Poll::Ready(None) };
            self.batch = batch?.into_iter();
        }
        Poll::Ready(self.batch.next().map(Ok))
    }
}

impl<M: Mode> Client<M> {
    /// Transitions, breaches and usage, oldest first. Keep the cursor of the last one to catch up from it later.
    pub fn subscribe(&self, Subscription { mut after, agent, follow }: Subscription) -> Feed<Numbered<Event>, M> {
        Feed::of(self.blocking(), move |client, deliver| {
            let request = |&after: &u64| Request::Events { after, agent: agent.clone(), follow };
            client.stream(&mut after, request, |after, events: Vec<Numbered<Event>>, _| {
                *after = events.last().map_or(*after, |event| event.cursor);
                deliver(events)
            })
        })
    }

    /// An agent's output, with secrets masked, and Ostler's notes. A follow ends when it is paused or its run ends.
    pub fn logs(&self, name: &str, query: LogQuery) -> Feed<LogLine, M> {
        let name = name.parse::<Name>();
        Feed::of(self.blocking(), move |client, deliver| {
            let name = name?;
            let line = |LogRecord(at, stream, text)| {
                let at = Timestamp::from_microsecond(at).unwrap_or_default();
                LogLine { schema_version: Version, instance: name.clone(), stream, at, text }
            };
            let request = |query: &LogQuery| Request::Logs { name: name.clone(), query: query.clone() };
            client.stream(&mut query.clone(), request, |query, page: LogPage, _| {
                query.after = Some(page.end);
                deliver(page.lines.into_iter().map(line).collect())
            })
        })
    }
}

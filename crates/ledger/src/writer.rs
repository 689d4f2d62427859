//! The thread that commits. It sleeps with no timer while there is nothing to commit or sync.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use ostler_core::{Context, Error, Result};
use parking_lot::{Condvar, Mutex};
use rusqlite::Connection;
use tokio::sync::watch;

use crate::{Change, expiry::Pass, write::{self, Chores}};

const BATCH: Duration = Duration::from_millis(50);
const SYNC: Duration = Duration::from_millis(800);
const EXPIRY: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_millis(500);
/// The least time between failed commits, however often a flush asks for another try.
const REST: Duration = Duration::from_millis(200);

/// The count of pushes so far.
pub type Ticket = u64;

#[derive(Clone, Default)]
pub struct Progress {
    pub committed: Ticket,
    pub error: Option<Error>,
    pub(crate) failures: u64,
}

#[derive(Default)]
pub struct Queue {
    pending: Mutex<Pending>,
    wake: Condvar,
}

#[derive(Default)]
struct Pending {
    changes: Vec<Change>,
    ticket: Ticket,
    commit_at: Option<Instant>,
    closed: bool,
}

impl Queue {
    pub fn push(&self, changes: impl IntoIterator<Item = Change>, inspect: impl FnOnce(&[Change])) -> Ticket {
        let mut pending = self.pending.lock();
        let first = pending.changes.len();
        pending.changes.extend(changes);
        inspect(&pending.changes[first..]);
        pending.ticket += 1;
        if pending.commit_at.is_none() {
            pending.commit_at = Some(Instant::now() + BATCH);
            self.wake.notify_one();
        }
        pending.ticket
    }

    pub fn hurry(&self) -> Ticket {
        let mut pending = self.pending.lock();
        if pending.commit_at.is_some() {
            pending.commit_at = Some(Instant::now());
            self.wake.notify_one();
        }
        pending.ticket
    }

    pub fn close(&self) {
        self.pending.lock().closed = true;
        self.wake.notify_one();
    }

    /// Waits for a commit to be due, or for `other_work`. Returns the ticket of what it moved into `batch`.
    fn take(&self, batch: &mut Vec<Change>, other_work: Option<Instant>) -> Option<Ticket> {
        let mut pending = self.pending.lock();
        while !pending.closed {
            match pending.commit_at.into_iter().chain(other_work).min() {
                Some(due) if due <= Instant::now() => {
                    pending.commit_at = None;
                    match batch.is_empty() {
                        true => std::mem::swap(batch, &mut pending.changes),
                        false => batch.append(&mut pending.changes),
                    }
                    return Some(pending.ticket);
                }
                Some(due) => drop(self.wake.wait_until(&mut pending, due)),
                None => {
                    (*batch, pending.changes) = (Vec::new(), Vec::new());
                    self.wake.wait(&mut pending);
                }
            }
        }
        None
    }
}

pub fn start(connection: Connection, cursor: i64) -> Result<(Arc<Queue>, watch::Receiver<Progress>)> {
    let (queue, (reporter, progress)) = (Arc::new(Queue::default()), watch::channel(Progress::default()));
    let source = queue.clone();
    let thread = std::thread::Builder::new().name("ostler-ledger".into());
    thread.spawn(move || run(connection, cursor, &source, &reporter)).cannot("start the ledger's thread")?;
    Ok((queue, progress))
}

fn run(mut connection: Connection, mut cursor: i64, queue: &Queue, progress: &watch::Sender<Progress>) {
    let (mut batch, mut sync_at) = (Vec::new(), None);
    let (mut chores, mut expire_at) = (Chores { purge: true, expiry: None }, None);
    while let Some(ticket) = queue.take(&mut batch, if chores.any() { Some(Instant::now()) } else { sync_at }) {
        if chores.any() || !batch.is_empty() {
            chores.purge |= batch.iter().any(|change| matches!(change, Change::Delete(_)));
            let is_due = expire_at.is_some_and(|due| due <= Instant::now());
            if is_due || batch.iter().any(|change| matches!(change, Change::Expire)) {
                (chores.expiry, expire_at) = (Some(Pass::default()), Some(Instant::now() + EXPIRY));
            }
            match write::commit(&mut connection, &batch, cursor, chores) {
                Ok(committed) => {
                    (cursor, chores) = committed;
                    batch.clear();
                    sync_at.get_or_insert(Instant::now() + SYNC);
                }
                Err(error) => {
                    let error = Error::failed(format!("cannot write the ledger: {error}"))
                        .hint("free some disk space; Ostler keeps what it holds and goes on trying");
                    progress.send_modify(|now| (now.error, now.failures) = (Some(error), now.failures + 1));
                    queue.pending.lock().commit_at.get_or_insert(Instant::now() + RETRY);
                    (chores, sync_at) = (Chores::default(), None);
                    std::thread::sleep(REST);
                    continue;
                }
            }
        }
        progress.send_if_modified(|now| {
            (std::mem::replace(&mut now.committed, ticket) != ticket) | now.error.take().is_some()
        });
        if sync_at.take_if(|due| *due <= Instant::now()).is_some() {
            let _ = connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
            if queue.pending.lock().changes.is_empty() {
                let _ = connection.execute_batch("PRAGMA shrink_memory");
            }
        }
    }
    let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
}

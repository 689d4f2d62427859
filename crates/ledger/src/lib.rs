//! The SQLite store. One thread writes, in batches; changes are committed in the order that they were pushed.

mod activity;
mod alerts;
mod change;
mod expiry;
mod guests;
mod pools;
mod read;
mod records;
mod report;
mod write;
mod writer;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub use activity::Activity;
pub use alerts::{AlertChange, StoredRule};
pub use change::{AgentId, CallRecord, Change, LineRecord, Period};
pub use guests::{GuestChange, StoredGuest};
use ostler_core::{
    Context, Error, Result,
    retention::{Keep, Retention},
};
use parking_lot::{Mutex, MutexGuard};
pub use pools::{BillRow, NodeChange, PoolPeriod};
pub use read::{Reader, StoredAgent};
pub use records::Shelf;
use rusqlite::Connection;
use rusqlite_migration::{M, MigrationDefinitionError, Migrations};
use tokio::sync::watch;
use writer::Queue;
pub use writer::{Progress, Ticket};

/// Released migrations are never edited.
const MIGRATIONS: &[M<'static>] = &[
    M::up(include_str!("migrations/1.sql")),
    M::up(include_str!("migrations/2.sql")),
    M::up(include_str!("migrations/3.sql")),
    M::up(include_str!("migrations/4.sql")),
];

pub struct Ledger {
    pub activity: Activity,
    path: PathBuf,
    queue: Arc<Queue>,
    progress: watch::Receiver<Progress>,
    reader: Mutex<Reader>,
}

impl Ledger {
    pub fn open(path: &Path) -> Result<Self> {
        let action = format!("open the ledger {}", path.display());
        let mut connection = Connection::open(path).cannot(&action)?;
        // NORMAL makes a commit survive a kill; the writer syncs within a second, for a power cut.
        let pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 8000;
                       PRAGMA journal_size_limit = 33554432";
        connection.execute_batch(pragmas).cannot(&action)?;
        match Migrations::from_slice(MIGRATIONS).to_latest(&mut connection) {
            Err(rusqlite_migration::Error::MigrationDefinition(MigrationDefinitionError::DatabaseTooFarAhead)) => {
                let error = Error::failed(format!("{} was written by a newer Ostler", path.display()));
                return Err(error.hint("use that version, or another OSTLER_STATE_DIR"));
            }
            migrated => migrated.cannot(&action)?,
        }
        let reader = Reader::open(path)?;
        let (queue, progress) = writer::start(connection, reader.setting(write::CURSOR)?.unwrap_or(0))?;
        Ok(Self { activity: Activity::default(), path: path.into(), queue, progress, reader: Mutex::new(reader) })
    }

    /// Queues changes to be committed together, within 50 ms. A commit that fails is tried until it succeeds.
    pub fn push(&self, changes: impl IntoIterator<Item = Change>) -> Ticket {
        self.queue.push(changes, |queued| self.activity.note(queued))
    }

    /// Commits all that is queued now. On an error it stays queued.
    pub async fn flush(&self) -> Result<()> {
        let mut progress = self.progress.clone();
        let failures = progress.borrow().failures;
        let ticket = self.queue.hurry();
        let waited = progress.wait_for(|now| now.committed >= ticket || now.failures > failures).await;
        let now = waited.cannot("write the ledger")?;
        now.error.clone().filter(|_| now.committed < ticket).map_or(Ok(()), Err)
    }

    pub async fn retain(&self, keep: Keep) -> Result<Retention> {
        self.health()?;
        self.push([Change::Setting(expiry::RETENTION, serde_json::json!(keep)), Change::Expire]);
        self.flush().await?;
        self.lookup().retention()
    }

    /// Why the last commit failed, if it did.
    pub fn health(&self) -> Result<()> {
        self.progress.borrow().error.clone().map_or(Ok(()), Err)
    }

    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.clone()
    }

    pub fn committed(&self) -> Ticket {
        self.progress.borrow().committed
    }

    /// For look-ups by key, which take microseconds.
    pub fn lookup(&self) -> MutexGuard<'_, Reader> {
        self.reader.lock()
    }

    /// For queries that may take long. They get a connection and a thread of their own.
    pub async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.path.clone();
        tokio::task::spawn_blocking(move || query(&Reader::open(&path)?)).await.cannot("read the ledger")?
    }

    /// Commits, syncs and stops the writer.
    pub async fn close(&self) -> Result<()> {
        self.flush().await?;
        self.queue.close();
        let _ = self.progress.clone().wait_for(|_| false).await;
        Ok(())
    }
}

//! Sessions and tasks. The ledger holds them as bytes that it cannot read.

use ostler_core::Result;
use rusqlite::{Transaction, params};

use crate::{AgentId, Reader};

/// Looking for old records takes as long as there are records, so only one write in this many does.
const PRUNE_EVERY: i64 = 61;

/// The records of one kind that one caller has with one agent.
#[derive(Clone, Debug, PartialEq)]
pub struct Shelf {
    pub agent: AgentId,
    pub kind: &'static str,
    pub owner: String,
    /// At least this many of the most recently written are kept.
    pub kept: Option<u32>,
}

pub fn put(db: &Transaction<'_>, shelf: &Shelf, name: &str, body: &[u8]) -> rusqlite::Result<()> {
    let Shelf { agent: AgentId(agent), kind, owner, kept } = shelf;
    let sql = "REPLACE INTO records VALUES ((SELECT coalesce(max(id), 0) + 1 FROM records), ?, ?, ?, ?, ?)";
    let id = db.prepare_cached(sql)?.insert(params![agent, kind, owner, name, body])?;
    if let Some(kept) = kept.filter(|_| id % PRUNE_EVERY == 0) {
        let sql = "DELETE FROM records WHERE id IN (
            SELECT id FROM records WHERE agent = ? AND kind = ? AND owner = ? ORDER BY id DESC LIMIT -1 OFFSET ?)";
        db.prepare_cached(sql)?.execute(params![agent, kind, owner, kept])?;
    }
    Ok(())
}

impl Reader {
    pub fn record(&self, shelf: &Shelf, name: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT body FROM records WHERE agent = ? AND kind = ? AND owner = ? AND name = ?";
        Ok(self.rows(sql, params![shelf.agent.0, shelf.kind, shelf.owner, name], |row| row.get(0))?.pop())
    }

    /// What `read` makes of each name and body, newest first.
    pub fn records<T>(&self, shelf: &Shelf, read: impl Fn(&str, &[u8]) -> T) -> Result<Vec<T>> {
        let sql = "SELECT name, body FROM records WHERE agent = ? AND kind = ? AND owner = ? ORDER BY id DESC LIMIT ?";
        let values = params![shelf.agent.0, shelf.kind, shelf.owner, shelf.kept.map_or(-1, i64::from)];
        self.rows(sql, values, |row| Ok(read(row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_blob()?)))
    }
}

//! The copies of an agent that run for its callers and for rollouts.

use ostler_core::{
    Result,
    status::{Registration, Status, Visit},
};
use rusqlite::{Transaction, params};

use crate::{AgentId, Reader, read, write::json};

pub enum GuestChange {
    Register(Visit, Box<Registration>),
    Status(Box<Status>),
    Seal(Option<Vec<u8>>),
    Delete,
}

pub struct StoredGuest {
    pub key: String,
    pub visit: Visit,
    pub registration: Registration,
    pub status: Status,
    pub sealed: Option<Vec<u8>>,
}

pub fn apply(db: &Transaction<'_>, AgentId(agent): AgentId, key: &str, change: &GuestChange) -> rusqlite::Result<()> {
    let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| db.prepare_cached(sql)?.execute(values).map(drop);
    match change {
        GuestChange::Register(visit, registration) => run(
            "INSERT INTO guests (agent, key, visit, registration) VALUES (?, ?, ?, ?)
             ON CONFLICT DO UPDATE SET visit = excluded.visit, registration = excluded.registration",
            params![agent, key, json(visit)?, json(registration)?],
        ),
        GuestChange::Status(status) => {
            run("UPDATE guests SET status = ? WHERE agent = ? AND key = ?", params![json(status)?, agent, key])
        }
        GuestChange::Seal(sealed) => {
            run("UPDATE guests SET sealed = ? WHERE agent = ? AND key = ?", params![sealed, agent, key])
        }
        GuestChange::Delete => run("DELETE FROM guests WHERE agent = ? AND key = ?", params![agent, key]),
    }
}

impl Reader {
    /// An agent's guests, or the one with this key.
    pub fn guests(&self, agent: AgentId, key: Option<&str>) -> Result<Vec<StoredGuest>> {
        let sql = format!("SELECT * FROM guests WHERE agent = ? AND key {} ?", key.map_or("IS NOT", |_| "="));
        self.rows(&sql, params![agent.0, key], |row| {
            Ok(StoredGuest {
                key: row.get("key")?,
                visit: read::json(row, "visit")?,
                registration: read::json(row, "registration")?,
                status: read::json(row, "status")?,
                sealed: row.get("sealed")?,
            })
        })
    }
}

//! Dropping records that are past their retention period, a few at a time. Totals are never touched.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use ostler_core::{
    ErrorKind, Name,
    documents::Version,
    event::{Event, Numbered},
    retention::{Keep, Retention},
    status::Status,
};
use rusqlite::{OptionalExtension, Result, Transaction, params};

use crate::{Reader, read, write::int};

pub const RETENTION: &str = "retention";
const STEP: usize = 2000;
const DAY: i64 = 86_400_000_000;
/// Each table, and how to find the process whose replays a row tells from new usage.
const TABLES: [(&str, &str); 3] = [("calls", "NULL"), ("audits", "NULL"), ("lines", "spawn")];

/// How far one pass through the tables has come.
#[derive(Clone, Copy, Default)]
pub struct Pass {
    table: usize,
    after: i64,
}

impl Pass {
    /// Returns `None` when the pass is over.
    pub fn step(mut self, db: &Transaction<'_>) -> Result<Option<Self>> {
        let keep = db.query_row("SELECT value FROM settings WHERE key = ?", [RETENTION], |row| read::json(row, "value"));
        let (Some(Keep(Some(days))), Some((table, spawn))) = (keep.optional()?, TABLES.get(self.table)) else {
            return Ok(None);
        };
        let now = Timestamp::now().as_microsecond();
        let kept = now - i64::from(days.get()) * DAY..=now;
        let sql = format!(
            "SELECT id, agent, at, {spawn} FROM {table}
             WHERE id > ?1 AND id <= coalesce((SELECT min(cursor) FROM holds), ?2) ORDER BY id LIMIT {STEP}"
        );
        let mut old: Vec<(i64, i64, i64, Option<i64>)> = Vec::new();
        // Ids follow time, so the first recent row ends the walk. One from a clock that ran ahead does not.
        for row in db.prepare_cached(&sql)?.query_map([self.after, i64::MAX], |row| row.try_into())? {
            match row? {
                (_, _, at, _) if kept.contains(&at) => break,
                row => old.push(row),
            }
        }
        let running = if old.iter().any(|row| row.3.is_some()) { running_spawns(db)? } else { HashSet::new() };
        let mut delete = db.prepare_cached(&format!("DELETE FROM {table} WHERE id = ?"))?;
        let mut newest = HashMap::new();
        for &(id, agent, at, spawn) in &old {
            if at < now && !spawn.is_some_and(|spawn| running.contains(&spawn)) {
                delete.execute([id])?;
                newest.insert(agent, id);
            }
            self.after = id;
        }
        let sql = "INSERT INTO expired VALUES (?, ?) ON CONFLICT DO UPDATE SET cursor = max(cursor, excluded.cursor)";
        for (agent, id) in newest {
            db.prepare_cached(sql)?.execute([agent, id])?;
        }
        Ok(Some(if old.len() < STEP { Self { table: self.table + 1, after: 0 } } else { self }))
    }
}

fn running_spawns(db: &Transaction<'_>) -> Result<HashSet<i64>> {
    let mut statuses = db.prepare_cached("SELECT status FROM agents UNION ALL SELECT status FROM guests")?;
    let running = |status: Status| status.state.is_live().then_some(status.spawn.id);
    statuses.query_map([], |row| read::json(row, "status").map(running))?.filter_map(Result::transpose).collect()
}

pub fn hold(db: &Transaction<'_>, holder: &str, cursor: Option<u64>) -> Result<usize> {
    match cursor {
        Some(cursor) => db.prepare_cached("REPLACE INTO holds VALUES (?, ?)")?.execute(params![holder, int(cursor)]),
        None => db.execute("DELETE FROM holds WHERE holder = ?", [holder]),
    }
}

impl Reader {
    pub fn retention(&self) -> ostler_core::Result<Retention> {
        Ok(Retention {
            schema_version: Version,
            days: self.setting(RETENTION)?.unwrap_or_default(),
            dropped_through: self.dropped_through(None)?,
            held_by: self.rows("SELECT holder FROM holds ORDER BY holder", [], |row| row.get(0))?,
        })
    }

    /// The newest cursor, of any agent or of one, whose record has been dropped for its age.
    pub fn dropped_through(&self, agent: Option<&Name>) -> ostler_core::Result<u64> {
        let sql = "SELECT coalesce(max(cursor), 0) FROM expired JOIN agents ON id = agent WHERE name = coalesce(?, name)";
        let newest = self.rows(sql, [agent.map(|name| &**name)], |row| row.get(0).map(i64::cast_unsigned))?;
        Ok(newest.first().copied().unwrap_or(0))
    }

    /// As [`Self::events`], but it fails if any are missing, apart from those up to `forgone`.
    pub fn kept_events(
        &self,
        after: u64,
        last: u64,
        agent: Option<&Name>,
        forgone: u64,
    ) -> ostler_core::Result<Vec<Numbered<Event>>> {
        // In this order, since a purge may be under way.
        let (events, dropped) = (self.events(after, last, agent)?, self.dropped_through(agent)?);
        if dropped <= after.max(forgone) {
            return Ok(events);
        }
        let error = format!("events after the cursor {after} have passed the retention period, and are gone");
        Err(ErrorKind::NotFound.error(error).hint(format!("all are there after {dropped}; after 0 gives what is left")))
    }
}

//! Alert rules, what they have said, and the alerts that await delivery.

use ostler_core::{
    Name, Result,
    alert::{Alert, Rule},
    event::{Event, Numbered},
};
use rusqlite::{Transaction, params};

use crate::{
    AgentId, Reader, read,
    write::{int, json},
};

/// To the rule that the [`crate::Change`] names.
pub enum AlertChange {
    Set(Box<StoredRule>),
    /// With its marks and its queue.
    Remove,
    Mark(AgentId, String, String),
    Queue(Box<Alert>),
    /// Moves an alert behind those that have failed less.
    Defer(i64),
    Delivered(i64),
}

#[derive(Clone)]
pub struct StoredRule {
    pub rule: Rule,
    /// It applies to events after this cursor.
    pub since: u64,
    pub sealed: Vec<u8>,
}

pub fn apply(db: &Transaction<'_>, name: &str, change: &AlertChange) -> rusqlite::Result<()> {
    let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| db.prepare_cached(sql)?.execute(values).map(drop);
    match change {
        AlertChange::Set(it) => {
            run("REPLACE INTO alert_rules VALUES (?,?,?,?)", params![name, json(&it.rule)?, int(it.since), it.sealed])
        }
        AlertChange::Remove => ["alert_rules WHERE name", "alert_marks WHERE rule", "alerts WHERE rule"]
            .iter()
            .try_for_each(|rows| run(&format!("DELETE FROM {rows} = ?"), params![name])),
        AlertChange::Mark(agent, subject, value) => {
            run("REPLACE INTO alert_marks VALUES (?, ?, ?, ?)", params![name, agent.0, subject, value])
        }
        AlertChange::Queue(alert) => run("INSERT INTO alerts (rule, body) VALUES (?, ?)", params![name, json(alert)?]),
        AlertChange::Defer(place) => run("UPDATE alerts SET round = round + 1 WHERE id = ?", params![place]),
        AlertChange::Delivered(place) => run("DELETE FROM alerts WHERE id = ?", params![place]),
    }
}

impl Reader {
    pub fn alert_rules(&self) -> Result<Vec<(Name, StoredRule)>> {
        self.rows("SELECT * FROM alert_rules", [], |row| {
            let (rule, since, sealed) = (read::json(row, "rule")?, read::count(row, "since")?, row.get("sealed")?);
            Ok((read::parsed(row, "name")?, StoredRule { rule, since, sealed }))
        })
    }

    pub fn alert_marks(&self, rule: &str) -> Result<Vec<((AgentId, String), String)>> {
        let sql = "SELECT agent, subject, value FROM alert_marks WHERE rule = ?";
        self.rows(sql, [rule], |row| Ok(((AgentId(row.get(0)?), row.get(1)?), row.get(2)?)))
    }

    /// The alert to send next, with its place in the queue.
    pub fn next_alert(&self, rule: &str) -> Result<Option<(i64, Alert)>> {
        let sql = "SELECT id, body FROM alerts WHERE rule = ? ORDER BY round, id LIMIT 1";
        Ok(self.rows(sql, [rule], |row| Ok((row.get(0)?, read::json(row, "body")?)))?.pop())
    }

    pub fn pending_alerts(&self, rule: &str) -> Result<u64> {
        let sql = "SELECT count(*) AS pending FROM alerts WHERE rule = ?";
        Ok(self.rows(sql, [rule], |row| read::count(row, "pending"))?.pop().unwrap_or(0))
    }

    /// Every agent's transitions and breaches after a cursor, oldest first.
    pub fn happenings(&self, after: u64, most: usize) -> Result<Vec<(AgentId, Numbered<Event>)>> {
        let sql = "SELECT * FROM events WHERE id > ? ORDER BY id LIMIT ?";
        self.rows(sql, [int(after), int(most as u64)], |row| Ok((AgentId(row.get("agent")?), read::stored_event(row)?)))
    }
}

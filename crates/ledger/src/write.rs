//! One batch of changes, as one transaction.

use std::collections::HashMap;

use jiff::civil::Date;
use ostler_core::{
    event::{Audit, Event},
    status::RunId,
    usage::Totals,
};
use rusqlite::{Connection, OptionalExtension, Result, Transaction, params};
use serde::Serialize;

use crate::{
    AgentId, Change, Period, alerts,
    expiry::{self, Pass},
    guests, pools, records,
};

pub const CURSOR: &str = "cursor";
const PURGE_STEP: i64 = 2000;

pub fn int(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

pub fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

/// Deleting that is under way. Each commit does a step of it.
#[derive(Clone, Copy, Default)]
pub struct Chores {
    /// A deleted agent may still have rows.
    pub purge: bool,
    pub expiry: Option<Pass>,
}

impl Chores {
    pub fn any(&self) -> bool {
        self.purge || self.expiry.is_some()
    }
}

/// Returns the new cursor, and the chores that are left.
pub fn commit(connection: &mut Connection, batch: &[Change], cursor: i64, chores: Chores) -> Result<(i64, Chores)> {
    let transaction = connection.transaction()?;
    let cursor = apply(&transaction, batch, cursor)?;
    let purge = chores.purge && purge_some(&transaction)?;
    let expiry = chores.expiry.map_or(Ok(None), |pass| pass.step(&transaction))?;
    transaction.commit()?;
    Ok((cursor, Chores { purge, expiry }))
}

fn apply(db: &Transaction<'_>, batch: &[Change], first: i64) -> Result<i64> {
    let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| db.prepare_cached(sql)?.execute(values).map(drop);
    let set = |key: &str, value: String| run("REPLACE INTO settings VALUES (?, ?)", params![key, value]);
    let mut add_line = db.prepare_cached("INSERT INTO lines VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?)")?;
    let mut add_call =
        db.prepare_cached("INSERT OR IGNORE INTO calls VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)")?;
    let mut sums: HashMap<(AgentId, RunId, Date, &str, &str), Totals> = HashMap::new();
    let (mut statuses, mut cursor) = (HashMap::new(), first);
    let mut pooled = pools::Sums::new(db)?;
    for change in batch {
        cursor +=
            i64::from(matches!(change, Change::Line(_) | Change::Call(_) | Change::Event(..) | Change::Audit(..)));
        match change {
            Change::Line(it) => {
                let (tokens, caller) = (&it.tokens, it.caller.as_deref().unwrap_or_default());
                #[rustfmt::skip]
                add_line.execute(params![
                    cursor, it.agent.0, it.run.0, it.spawn, it.sequence.cast_signed(), it.at, &*it.model,
                    int(tokens.input), int(tokens.output), int(tokens.cached), it.nanos.map(int), it.reused, caller,
                ])?;
                sums.entry((it.agent, it.run, it.day, caller, &it.model))
                    .or_default()
                    .add(&Totals::of(tokens, it.nanos));
                pooled.add(it.pool, it.day, &Totals::of(tokens, it.nanos));
            }
            Change::Call(it) => {
                let (tokens, caller) = (&it.tokens, it.caller.as_deref().unwrap_or_default());
                #[rustfmt::skip]
                let added = add_call.execute(params![
                    cursor, it.agent.0, it.run.0, it.at, it.slot, it.model, it.path,
                    int(tokens.input), int(tokens.output), int(tokens.cached), int(tokens.cache_write),
                    int(tokens.reasoning), it.nanos.map(int), int(it.latency_ms), it.outcome.as_str(), it.status,
                    it.estimated, it.lowered_cap.map(int), caller,
                ])?;
                if added > 0 {
                    sums.entry((it.agent, it.run, it.day, caller, &it.model)).or_default().add(&it.totals());
                    pooled.add(it.pool, it.day, &it.totals());
                }
            }
            Change::Event(agent, event) => {
                run("INSERT INTO events VALUES (?, ?, ?)", params![cursor, agent.0, json(event)?])?;
            }
            Change::Audit(agent, audit) => {
                let (at, body) = (audit.at.as_microsecond(), json(&Event::Audit(Audit::clone(audit)))?);
                run("INSERT INTO audits VALUES (?, ?, ?, ?)", params![cursor, agent.0, at, body])?;
            }
            Change::Guest(agent, key, change) => guests::apply(db, *agent, key, change)?,
            Change::Record(shelf, name, body) => records::put(db, shelf, name, body)?,
            Change::Forget(agent) => run("DELETE FROM records WHERE agent = ?", params![agent.0])?,
            Change::Register { agent, name, registration } => run(
                "INSERT INTO agents (id, name, registration) VALUES (?, ?, ?)
                 ON CONFLICT (id) DO UPDATE SET removed = 0, registration = excluded.registration",
                params![agent.0, &**name, json(registration)?],
            )?,
            Change::Status(agent, status) => drop(statuses.insert(agent, status)),
            Change::Seal(agent, sealed) => run("UPDATE agents SET sealed = ? WHERE id = ?", params![sealed, agent.0])?,
            Change::Remove(agent) => run("UPDATE agents SET removed = 1 WHERE id = ?", params![agent.0])?,
            Change::Delete(agent) => run("UPDATE agents SET name = NULL WHERE id = ?", params![agent.0])?,
            Change::Node(change) => pooled.change(db, change)?,
            Change::Setting(key, value) => set(key, value.to_string())?,
            Change::Alert(rule, change) => alerts::apply(db, rule, change)?,
            Change::Hold(holder, cursor) => expiry::hold(db, holder, *cursor).map(drop)?,
            Change::Expire => {}
        }
    }
    for (agent, status) in statuses {
        run("UPDATE agents SET status = ? WHERE id = ?", params![json(status)?, agent.0])?;
    }
    for ((agent, run, day, caller, model), sum) in sums.into_iter().filter(|(_, sum)| *sum != Totals::default()) {
        for period in [Period::All, Period::Day(day), Period::Run(run)] {
            add_to_total(db, agent, [&period.to_string(), caller, model], sum)?;
        }
        pooled.bill(db, (agent, day), [caller, model], sum)?;
    }
    pooled.store(db)?;
    if cursor != first {
        set(CURSOR, cursor.to_string())?;
    }
    Ok(cursor)
}

fn add_to_total(
    db: &Transaction<'_>,
    agent: AgentId,
    [period, caller, model]: [&str; 3],
    mut sum: Totals,
) -> Result<()> {
    let mut find =
        db.prepare_cached("SELECT * FROM totals WHERE agent = ? AND period = ? AND caller = ? AND model = ?")?;
    sum.add(
        &find.query_row(params![agent.0, period, caller, model], crate::read::totals).optional()?.unwrap_or_default(),
    );
    let Totals { input, output, cached, nanos, unpriced, records, estimates, unmetered } = sum;
    let [a, b, c, d, e, f, g, h] = [input, output, cached, nanos, unpriced, records, estimates, unmetered].map(int);
    let mut store = db.prepare_cached("REPLACE INTO totals VALUES (?,?,?,?,?,?,?,?,?,?,?,?)")?;
    store.execute(params![agent.0, period, caller, model, a, b, c, d, e, f, g, h]).map(drop)
}

/// Deleting millions of rows at once would hold up every other agent's records.
fn purge_some(db: &Transaction<'_>) -> Result<bool> {
    let deleted = db.query_row("SELECT id FROM agents WHERE name IS NULL", [], |row| row.get::<_, i64>(0));
    let Some(agent) = deleted.optional()? else { return Ok(false) };
    let mut purged = 0;
    for table in ["lines", "calls", "events", "audits", "records"] {
        let sql = format!("DELETE FROM {table} WHERE id IN (SELECT id FROM {table} WHERE agent = ? LIMIT ?)");
        purged += db.execute(&sql, [agent, PURGE_STEP])?;
    }
    if purged == 0 {
        for table in ["totals", "guests", "expired", "alert_marks"] {
            db.execute(&format!("DELETE FROM {table} WHERE agent = ?"), [agent])?;
        }
        db.execute("DELETE FROM agents WHERE id = ?", [agent])?;
    }
    Ok(true)
}

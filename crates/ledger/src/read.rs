use std::{collections::BTreeMap, path::Path};

use jiff::Timestamp;
use ostler_core::{
    Context, Name, Result,
    api::CallQuery,
    documents::{Call, EstimateLabel, Version},
    event::{Event, Numbered, UsageUpdate},
    manifest::MeteringSource,
    money::Micros,
    status::{Registration, RunId, Status},
    usage::{Tokens, Totals},
};
use rusqlite::{Connection, Params, Row, params, types::Type};
use serde::de::DeserializeOwned;

use crate::{AgentId, Period, write::int};

/// Sees what has been committed.
pub struct Reader(Connection);

pub struct StoredAgent {
    pub id: AgentId,
    pub name: Name,
    pub removed: bool,
    pub registration: Registration,
    pub status: Status,
    pub sealed: Option<Vec<u8>>,
}

pub(crate) fn count(row: &Row<'_>, column: &str) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

fn optional_count(row: &Row<'_>, column: &str) -> rusqlite::Result<Option<u64>> {
    Ok(row.get::<_, Option<i64>>(column)?.map(i64::cast_unsigned))
}

fn converted<T>(result: Result<T, impl ToString>) -> rusqlite::Result<T> {
    result.map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.to_string().into()))
}

pub(crate) fn parsed<T: std::str::FromStr<Err: ToString>>(row: &Row<'_>, column: &str) -> rusqlite::Result<T> {
    converted(row.get_ref(column)?.as_str()?.parse())
}

pub(crate) fn json<T: DeserializeOwned>(row: &Row<'_>, column: &str) -> rusqlite::Result<T> {
    converted(serde_json::from_str(row.get_ref(column)?.as_str()?))
}

fn caller(row: &Row<'_>) -> rusqlite::Result<Option<Name>> {
    (!row.get_ref("caller")?.as_str()?.is_empty()).then(|| parsed(row, "caller")).transpose()
}

fn time(row: &Row<'_>) -> rusqlite::Result<Timestamp> {
    converted(Timestamp::from_microsecond(row.get("at")?))
}

pub(crate) fn totals(row: &Row<'_>) -> rusqlite::Result<Totals> {
    Ok(Totals {
        input: count(row, "input")?,
        output: count(row, "output")?,
        cached: count(row, "cached")?,
        nanos: count(row, "nanos")?,
        unpriced: count(row, "unpriced")?,
        records: count(row, "records")?,
        estimates: count(row, "estimates")?,
        unmetered: count(row, "unmetered")?,
    })
}

pub(crate) fn stored_event(row: &Row<'_>) -> rusqlite::Result<Numbered<Event>> {
    Ok(Numbered { cursor: count(row, "id")?, record: json(row, "body")? })
}

fn usage_event(row: &Row<'_>, metering_source: MeteringSource) -> rusqlite::Result<Numbered<Event>> {
    let event = UsageUpdate {
        instance: parsed(row, "name")?,
        run_id: RunId(row.get("run")?).to_string(),
        input_tokens: count(row, "input")?,
        output_tokens: count(row, "output")?,
        cached_tokens: count(row, "cached")?,
        metering_source,
        sequence: count(row, "sequence")?,
        occurred_at: time(row)?,
        model: row.get::<_, Option<String>>("model")?.filter(|model| !model.is_empty()),
        sequence_reused: row.get("reused")?,
        caller: caller(row)?,
    };
    Ok(Numbered { cursor: count(row, "id")?, record: Event::UsageUpdate { schema_version: Version, event } })
}

fn call(row: &Row<'_>) -> rusqlite::Result<Call> {
    let dollars = optional_count(row, "nanos")?.map(Micros::from_nanos);
    Ok(Call {
        id: count(row, "id")?,
        at: time(row)?,
        instance: parsed(row, "name")?,
        run_id: RunId(row.get("run")?).to_string(),
        model: row.get("model")?,
        path: row.get("path")?,
        input_tokens: count(row, "input")?,
        output_tokens: count(row, "output")?,
        cached_tokens: count(row, "cached")?,
        cache_write_tokens: count(row, "cache_write")?,
        reasoning_tokens: count(row, "reasoning")?,
        dollars,
        estimate_label: dollars.map(|_| EstimateLabel::Estimated),
        latency_ms: count(row, "latency_ms")?,
        outcome: parsed(row, "outcome")?,
        status: row.get("status")?,
        estimated: row.get("estimated")?,
        lowered_cap: optional_count(row, "lowered_cap")?,
        caller: caller(row)?,
    })
}

impl Reader {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Connection::open(path).map(Self).cannot("read the ledger")
    }

    pub(crate) fn rows<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let rows = self.0.prepare_cached(sql).and_then(|mut statement| statement.query_map(values, read)?.collect());
        rows.cannot("read the ledger")
    }

    pub fn setting<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        Ok(self.rows("SELECT value FROM settings WHERE key = ?", [key], |row| json(row, "value"))?.pop())
    }

    /// Every agent, or the one with this name. Removed agents count; deleted ones do not.
    pub fn agents(&self, name: Option<&Name>) -> Result<Vec<StoredAgent>> {
        let sql = format!("SELECT * FROM agents WHERE name {} ?", if name.is_some() { "=" } else { "IS NOT" });
        self.rows(&sql, [name.map(|name| &**name)], |row| {
            Ok(StoredAgent {
                id: AgentId(row.get("id")?),
                name: parsed(row, "name")?,
                removed: row.get("removed")?,
                registration: json(row, "registration")?,
                status: json(row, "status")?,
                sealed: row.get("sealed")?,
            })
        })
    }

    pub fn totals_by_model(&self, agent: AgentId, period: Period) -> Result<Vec<(String, Totals)>> {
        let (sql, mut models) = ("SELECT * FROM totals WHERE agent = ? AND period = ?", BTreeMap::<_, Totals>::new());
        let rows = self.rows(sql, params![agent.0, period.to_string()], |row| Ok((row.get("model")?, totals(row)?)))?;
        rows.into_iter().for_each(|(model, totals)| models.entry(model).or_default().add(&totals));
        Ok(models.into_iter().collect())
    }

    /// All of an agent's spend, or what it spent for one caller.
    pub fn totals(&self, agent: AgentId, caller: Option<&Name>, period: Period) -> Result<Totals> {
        let is = caller.map_or("IS NOT", |_| "=");
        let sql = format!("SELECT * FROM totals WHERE agent = ? AND period = ? AND caller {is} ?");
        let (values, mut sum) = (params![agent.0, period.to_string(), caller.map(|it| &**it)], Totals::default());
        self.rows(&sql, values, totals)?.iter().for_each(|totals| sum.add(totals));
        Ok(sum)
    }

    /// Whether the spawn has used this sequence, and whether with these very counts.
    pub fn find_line(&self, agent: AgentId, spawn: i64, sequence: u64, tokens: &Tokens) -> Result<(bool, bool)> {
        let same = "SELECT 1 FROM lines WHERE agent = ?1 AND spawn = ?2 AND sequence = ?3";
        let sql = format!("SELECT EXISTS ({same}), EXISTS ({same} AND input = ?4 AND output = ?5 AND cached = ?6)");
        let values =
            [agent.0, spawn, sequence.cast_signed(), int(tokens.input), int(tokens.output), int(tokens.cached)];
        Ok(self.rows(&sql, values, |row| Ok((row.get(0)?, row.get(1)?)))?.pop().unwrap_or_default())
    }

    /// An agent's transitions and breaches after a cursor.
    pub fn history(&self, agent: AgentId, after: u64) -> Result<Vec<Numbered<Event>>> {
        self.rows("SELECT * FROM events WHERE agent = ? AND id > ? ORDER BY id", [agent.0, int(after)], stored_event)
    }

    /// The newest `most` of an agent's events other than usage, above `after` and at most `last`, oldest first.
    pub fn newest_history(&self, agent: &Name, after: u64, last: u64, most: u32) -> Result<Vec<Numbered<Event>>> {
        let mut events = Vec::new();
        for table in ["events", "audits"] {
            let sql = format!(
                "SELECT * FROM {table} WHERE agent = (SELECT id FROM agents WHERE name = ?)
                 AND id > ? AND id <= ? ORDER BY id DESC LIMIT ?"
            );
            events.extend(self.rows(&sql, params![&**agent, int(after), int(last), most], stored_event)?);
        }
        events.sort_unstable_by_key(|event| event.cursor);
        Ok(events.split_off(events.len().saturating_sub(most as usize)))
    }

    /// The cursor of the newest committed record.
    pub fn cursor(&self) -> Result<u64> {
        Ok(self.setting(crate::write::CURSOR)?.unwrap_or(0))
    }

    /// The cursor at which a page that begins after `after` should end, so as to hold about `size` events.
    pub fn page_end(&self, after: u64, size: u64, agent: Option<&Name>) -> Result<u64> {
        let Some(agent) = agent else { return Ok(after + size) };
        let ids = ["events", "audits", "lines", "calls"].map(|table| {
            format!("SELECT id FROM {table} WHERE agent = (SELECT id FROM agents WHERE name = ?1) AND id > ?2")
        });
        let sql = format!("{} ORDER BY id LIMIT 1 OFFSET ?3 - 1", ids.join(" UNION ALL "));
        let found = self.rows(&sql, params![&**agent, int(after), int(size)], |row| row.get(0))?.pop();
        Ok(found.map_or(u64::MAX, i64::cast_unsigned))
    }

    /// Events of every kind whose cursors are above `after` and at most `last`, in order.
    pub fn events(&self, after: u64, last: u64, agent: Option<&Name>) -> Result<Vec<Numbered<Event>>> {
        let values = params![int(after), int(last), agent.map(|name| &**name)];
        let whose = if agent.is_some() { "t.agent = (SELECT id FROM agents WHERE name = ?3)" } else { "?3 IS NULL" };
        let from = |table: &str, columns: &str| {
            format!(
                "SELECT t.*, name {columns} FROM {table} t CROSS JOIN agents a ON a.id = +t.agent
                 WHERE t.id > ?1 AND t.id <= ?2 AND {whose} AND name IS NOT NULL"
            )
        };
        let mut events = self.rows(&from("events", ""), values, stored_event)?;
        events.extend(self.rows(&from("audits", ""), values, stored_event)?);
        events.extend(self.rows(&from("lines", ""), values, |row| usage_event(row, MeteringSource::SelfReported))?);
        let calls = from("calls", ", t.id AS sequence, 0 AS reused") + " AND input + output > 0";
        events.extend(self.rows(&calls, values, |row| usage_event(row, MeteringSource::Observed))?);
        events.sort_unstable_by_key(|event| event.cursor);
        Ok(events)
    }

    /// The newest calls that match, oldest first.
    pub fn calls(&self, query: &CallQuery) -> Result<Vec<Call>> {
        let agent =
            if query.agent.is_some() { "agent = (SELECT id FROM agents WHERE name = ?1)" } else { "?1 IS NULL" };
        let order = if query.since.is_some() && query.agent.is_none() { "at" } else { "c.id" };
        let sql = format!(
            "SELECT c.*, name FROM calls c CROSS JOIN agents a ON a.id = +agent
             WHERE {agent} AND name IS NOT NULL AND {} >= ?2 AND (?3 IS NULL OR instr(model, ?3))
             AND (?4 IS NULL OR outcome = ?4) ORDER BY {order} DESC LIMIT ?5",
            if order == "at" { "at" } else { "+at" }
        );
        let since = query.since.map_or(0, |since| since.as_microsecond());
        let outcome = query.outcome.map(|outcome| outcome.as_str());
        let mut calls =
            self.rows(&sql, params![query.agent.as_deref(), since, query.model, outcome, query.limit], call)?;
        calls.reverse();
        Ok(calls)
    }
}

//! The sums that pools and the cluster's bill are made of. They are written with the records that they sum.

use std::collections::HashMap;

use jiff::civil::Date;
use ostler_core::{Result, budget::Amount, pool::PoolName, usage::Totals};
use rusqlite::{OptionalExtension, Transaction, params};
use serde::Serialize;

use crate::{AgentId, Reader, read, write::int};

/// The setting that holds the id which spend is put under. It is plain text, not JSON.
const NODE_ID: &str = "node_id";

pub enum NodeChange {
    /// Spend goes under this id from now on. The first id also takes all the spend so far.
    Become(String),
    /// Drops the pools' sums under an earlier id.
    Forget(String),
}

#[derive(Clone, Copy)]
pub enum PoolPeriod<'a> {
    All,
    Day(Date),
    Month(Date),
    Node(&'a str),
}

impl PoolPeriod<'_> {
    fn key(self) -> String {
        match self {
            Self::All => "all".into(),
            Self::Day(day) => format!("day:{day}"),
            Self::Month(day) => format!("month:{}", day.first_of_month()),
            Self::Node(id) => format!("node:{id}"),
        }
    }
}

#[derive(Serialize)]
pub struct BillRow {
    pub version: i64,
    pub node: String,
    pub day: String,
    pub agent: String,
    pub caller: String,
    pub model: String,
    #[serde(flatten)]
    pub totals: Totals,
}

/// One batch's additions.
pub struct Sums {
    node: Option<String>,
    pools: HashMap<(PoolName, Date), Amount>,
}

impl Sums {
    pub fn new(db: &Transaction<'_>) -> rusqlite::Result<Self> {
        let mut find = db.prepare_cached("SELECT value FROM settings WHERE key = ?")?;
        Ok(Self { node: find.query_row([NODE_ID], |row| row.get(0)).optional()?, pools: HashMap::new() })
    }

    pub fn add(&mut self, pool: Option<PoolName>, day: Date, totals: &Totals) {
        if let Some(pool) = pool {
            let sum = self.pools.entry((pool, day)).or_default();
            *sum = sum.plus(totals.into());
        }
    }

    /// It must come before the batch's totals are written.
    pub fn change(&mut self, db: &Transaction<'_>, change: &NodeChange) -> rusqlite::Result<()> {
        match change {
            NodeChange::Become(id) => {
                if self.node.replace(id.clone()).is_none() {
                    let history = "INSERT INTO bill SELECT NULL, ?, substr(period, 5), name, caller, model,
                            input, output, cached, nanos, unpriced, records, estimates, unmetered
                        FROM agents JOIN totals ON agent = id WHERE name IS NOT NULL AND period GLOB 'day:*'";
                    db.execute(history, [id])?;
                }
                db.execute("REPLACE INTO settings VALUES (?, ?)", [NODE_ID, id]).map(drop)
            }
            NodeChange::Forget(id) => {
                db.execute("DELETE FROM pool_totals WHERE period = ?", [PoolPeriod::Node(id).key()]).map(drop)
            }
        }
    }

    pub fn bill(
        &self,
        db: &Transaction<'_>,
        (AgentId(agent), day): (AgentId, Date),
        [caller, model]: [&str; 2],
        mut sum: Totals,
    ) -> rusqlite::Result<()> {
        let Some(node) = &self.node else { return Ok(()) };
        let mut name = db.prepare_cached("SELECT coalesce((SELECT name FROM agents WHERE id = ?), '(deleted)')")?;
        let (agent, day): (String, _) = (name.query_row([agent], |row| row.get(0))?, day.to_string());
        let find = "SELECT * FROM bill WHERE node = ? AND day = ? AND agent = ? AND caller = ? AND model = ?";
        let before = db.prepare_cached(find)?.query_row([node, &*day, &*agent, caller, model], read::totals);
        sum.add(&before.optional()?.unwrap_or_default());
        let Totals { input, output, cached, nanos, unpriced, records, estimates, unmetered } = sum;
        let [a, b, c, d, e, f, g, h] = [input, output, cached, nanos, unpriced, records, estimates, unmetered].map(int);
        let store = "REPLACE INTO bill VALUES ((SELECT max(version) + 1 FROM bill), ?,?,?,?,?,?,?,?,?,?,?,?,?)";
        db.prepare_cached(store)?.execute(params![node, day, agent, caller, model, a, b, c, d, e, f, g, h]).map(drop)
    }

    pub fn store(self, db: &Transaction<'_>) -> rusqlite::Result<()> {
        // A sum that overflows becomes a float, which `min` takes back to the largest integer.
        let add = "INSERT INTO pool_totals VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT DO UPDATE SET tokens = min(tokens + ?3, ?5), nanos = min(nanos + ?4, ?5)";
        for ((pool, day), sum) in self.pools.into_iter().filter(|(_, sum)| *sum != Amount::default()) {
            let periods = [PoolPeriod::All, PoolPeriod::Day(day), PoolPeriod::Month(day)];
            for period in periods.into_iter().chain(self.node.as_deref().map(PoolPeriod::Node)) {
                let values = params![period.key(), pool.as_str(), int(sum.tokens), int(sum.nanos), i64::MAX];
                db.prepare_cached(add)?.execute(values)?;
            }
        }
        Ok(())
    }
}

impl Reader {
    /// The spend of each pool that has any in the period.
    pub fn pool_totals(&self, period: PoolPeriod<'_>) -> Result<HashMap<PoolName, Amount>> {
        let rows = self.rows("SELECT * FROM pool_totals WHERE period = ?", [period.key()], |row| {
            let spent = Amount { tokens: read::count(row, "tokens")?, nanos: read::count(row, "nanos")? };
            Ok((read::parsed(row, "pool")?, spent))
        });
        rows.map(HashMap::from_iter)
    }

    pub fn bill_version(&self) -> Result<i64> {
        Ok(self.rows("SELECT coalesce(max(version), 0) FROM bill", [], |row| row.get(0))?.pop().unwrap_or_default())
    }

    /// The rows written after a version, in order.
    pub fn bill_after(&self, version: i64, most: u32) -> Result<Vec<BillRow>> {
        self.rows("SELECT * FROM bill WHERE version > ? ORDER BY version LIMIT ?", params![version, most], |row| {
            Ok(BillRow {
                version: row.get("version")?,
                node: row.get("node")?,
                day: row.get("day")?,
                agent: row.get("agent")?,
                caller: row.get("caller")?,
                model: row.get("model")?,
                totals: read::totals(row)?,
            })
        })
    }
}

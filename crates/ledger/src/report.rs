use ostler_core::{
    Name, Result,
    report::{Days, Spend},
    usage::Totals,
};
use rusqlite::params;

use crate::{Period, Reader};

impl Reader {
    /// The daily totals in a range, of every agent or of one. Removed agents count; deleted ones do not.
    pub fn spend(&self, days: Days, agent: Option<&Name>, mut each: impl FnMut(&Spend<'_>)) -> Result<()> {
        // CROSS JOIN fixes the order: one seek for each agent, past its runs and its other days.
        let sql =
            "SELECT name, model, caller, period, input, output, cached, nanos, unpriced, records, estimates, unmetered
                   FROM agents a CROSS JOIN totals t ON t.agent = a.id AND period BETWEEN ?1 AND ?2
                   WHERE name = coalesce(?3, name)";
        let [from, to] = [days.from, days.to].map(|day| Period::Day(day).to_string());
        let read = self.rows(sql, params![from, to, agent.map(|name| &**name)], |row| {
            let text = |column| rusqlite::Result::<_>::Ok(row.get_ref(column)?.as_str()?);
            let count = |column| row.get(column).map(i64::cast_unsigned);
            let totals = Totals {
                input: count(4)?,
                output: count(5)?,
                cached: count(6)?,
                nanos: count(7)?,
                unpriced: count(8)?,
                records: count(9)?,
                estimates: count(10)?,
                unmetered: count(11)?,
            };
            let day = text(3)?.trim_start_matches("day:");
            each(&Spend { node: "", agent: text(0)?, model: text(1)?, caller: text(2)?, day, totals });
            Ok(())
        });
        read.map(drop)
    }
}

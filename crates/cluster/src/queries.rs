//! What commands ask of the database.

use std::time::Duration;

use ostler_core::{
    ErrorKind, Result,
    pool::{Node, Pool, PoolChange, PoolName},
    report::{Days, ReportQuery, Spend, SpendReport, Tally},
    text::excerpt,
    usage::Totals,
};
use serde::Deserialize;
use serde_json::json;

use crate::connection::{Connection, PATIENCE};

const REPORT_TIME: Duration = Duration::from_secs(60);

const POOLS: &str = "
    SELECT json_build_object(
        'name', name, 'shared', true, 'scope', scope, 'dimension', dimension, 'limit', value, 'spent', shown,
        'remaining', greatest(0, value - shown), 'exhausted', shown >= value, 'renews_at', ostler.period_end(p),
        'agents', '[]'::json, 'leases', (
            SELECT coalesce(json_agg(json_build_object('node', n.name, 'held', ceil(held / unit),
                'seen_at', l.seen_at, 'silent', ostler.is_silent(l)) ORDER BY n.name), '[]')
            FROM ostler.leases l JOIN ostler.nodes n ON n.id = l.node
            WHERE pool = p.name AND l.period = today AND held > 0))::text
    FROM ostler.pools p, ostler.period(scope, time_zone) today,
        LATERAL (SELECT CASE dimension WHEN 'tokens' THEN 1 ELSE 1000 END) u(unit),
        LATERAL (SELECT CASE WHEN period < today THEN 0 ELSE least(round(spent / unit), 9e18) END) s(shown)
    WHERE name = coalesce($1::json->>'name', name) ORDER BY name";

const NODES: &str = "
    SELECT json_build_object('name', name, 'seen_at', max(seen_at))::text FROM ostler.nodes GROUP BY name ORDER BY name";

const CREATE: &str = "
    INSERT INTO ostler.pools (name, scope, dimension, value, time_zone, period)
    SELECT name, scope, dimension, value, zone, ostler.period(scope, zone)
    FROM json_to_record($1::json) AS (name text, scope text, dimension text, value bigint, zone text)
    ON CONFLICT DO NOTHING RETURNING (pg_notify('ostler', name) IS NOT NULL)::text";

const SET: &str = "
    UPDATE ostler.pools SET value = ($1::json->>'value')::bigint WHERE name = $1::json->>'name'
    RETURNING (pg_notify('ostler', name) IS NOT NULL)::text";

/// The pool's lock keeps this apart from the node's own exchange, should it come back just now.
const RECLAIM: &str = "
    WITH locked AS (SELECT name FROM ostler.pools WHERE name = $1::json->>'name' FOR NO KEY UPDATE)
    UPDATE ostler.leases l SET held = 0 FROM ostler.nodes n, locked
    WHERE pool = locked.name AND n.id = l.node AND n.name = $1::json->>'node' AND held > 0 AND ostler.is_silent(l)
    RETURNING (pg_notify('ostler', pool) IS NOT NULL)::text";

/// The database sums over the labels that were not asked for, so that few rows travel.
const BILL: &str = "
    WITH q AS (SELECT * FROM jsonb_to_record($1::jsonb) AS (first date, last date, agent text, by jsonb))
    SELECT json_build_object('labels', labels,
        'input', least(sum(input), 9e18), 'output', least(sum(output), 9e18), 'cached', least(sum(cached), 9e18),
        'nanos', least(sum(nanos), 9e18), 'unpriced', least(sum(unpriced), 9e18), 'records', sum(records),
        'estimates', sum(estimates), 'unmetered', sum(unmetered))::text
    FROM q, ostler.bill b JOIN ostler.nodes n ON n.id = b.node, LATERAL (SELECT ARRAY[
        CASE WHEN by ? 'node' THEN n.name ELSE '' END, CASE WHEN by ? 'agent' THEN b.agent ELSE '' END,
        CASE WHEN by ? 'model' THEN model ELSE '' END, CASE WHEN by ? 'caller' THEN caller ELSE '' END,
        CASE WHEN by ? 'day' THEN to_char(day, 'YYYY-MM-DD') ELSE '' END]) l(labels)
    WHERE day BETWEEN first AND last AND b.agent = coalesce(q.agent, b.agent) GROUP BY labels";

#[derive(Deserialize)]
struct Sum {
    labels: [String; 5],
    #[serde(flatten)]
    totals: Totals,
}

impl Connection {
    pub async fn pools(&self, name: Option<PoolName>) -> Result<Vec<Pool>> {
        self.rows(POOLS, &json!({"name": name}), PATIENCE).await
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        self.rows(NODES, &json!({}), PATIENCE).await
    }

    pub async fn change(&self, name: PoolName, change: PoolChange) -> Result<()> {
        let existing = async || self.pools(Some(name)).await?.pop().ok_or_else(|| name.unknown());
        let (sql, input, otherwise) = match change {
            PoolChange::Create { limit, time_zone } => {
                let (scope, dimension, zone) = (limit.scope, limit.dimension, time_zone.unwrap_or("UTC".into()));
                let input =
                    json!({"name": name, "scope": scope, "dimension": dimension, "value": limit.value, "zone": zone});
                (CREATE, input, name.taken())
            }
            PoolChange::Set { dimension, value, scope } => {
                existing().await?.limit.check_kind(name, dimension, scope)?;
                (SET, json!({"name": name, "value": value}), name.unknown())
            }
            PoolChange::Reclaim { node } => {
                existing().await?;
                let error = format!("no node named '{}' has gone silent with a lease of '{name}'", excerpt(&node));
                let error = ErrorKind::Conflict.error(error).hint(format!("see `ostler pool show {name}`"));
                (RECLAIM, json!({"name": name, "node": node}), error)
            }
        };
        self.one::<bool>(sql, &input).await?.map(drop).ok_or(otherwise)
    }

    pub async fn report(&self, query: &ReportQuery, days: Days) -> Result<SpendReport> {
        let first = days.from.max(ostler_core::report::ALL_TIME.from);
        let input = json!({"first": first, "last": days.to, "agent": query.agent, "by": query.by});
        let mut tally = Tally::new(&query.by, days);
        for Sum { labels: [node, agent, model, caller, day], totals } in &self.rows(BILL, &input, REPORT_TIME).await? {
            tally.add(&Spend { node, agent, model, caller, day, totals: *totals });
        }
        Ok(tally.finish())
    }
}

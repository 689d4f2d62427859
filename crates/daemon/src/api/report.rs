use jiff::Timestamp;
use ostler_core::{
    ErrorKind, Result,
    report::{Group, ReportQuery, SpendReport, Tally},
};
use ostler_meter::Day;

use crate::fleet::Fleet;

pub async fn report(fleet: &Fleet, query: ReportQuery) -> Result<SpendReport> {
    let ledger = &fleet.shared.ledger;
    let days = query.range(Day::of(Timestamp::now()).date)?;
    if query.cluster {
        return fleet.shared.pools.report(&query, days).await;
    }
    if query.by.contains(&Group::Node) {
        return Err(ErrorKind::Usage.error("only a report on the cluster can go by node").hint("add --cluster"));
    }
    let _ = ledger.flush().await;
    fleet.check_known(query.agent.as_ref())?;
    ledger
        .query(move |reader| {
            let mut tally = Tally::new(&query.by, days);
            reader.spend(days, query.agent.as_ref(), |spend| tally.add(spend))?;
            Ok(tally.finish())
        })
        .await
}

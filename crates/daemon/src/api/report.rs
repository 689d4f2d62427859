use jiff::Timestamp;
use ostler_core::{
    Result,
    report::{ReportQuery, SpendReport, Tally},
};
use ostler_meter::Day;

use crate::fleet::Fleet;

pub async fn report(fleet: &Fleet, query: ReportQuery) -> Result<SpendReport> {
    let ledger = &fleet.shared.ledger;
    let days = query.range(Day::of(Timestamp::now()).date)?;
    if query.cluster {
        return fleet.shared.pools.report(&query, days).await;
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

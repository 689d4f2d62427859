use ostler_core::{ErrorKind, Name, Result};
use ostler_ledger::Ledger;

use super::connection::Outgoing;

const PAGE: u64 = 4000;

/// Reads from the ledger alone, so a client that stalls holds nothing up and misses nothing.
pub async fn send(ledger: &Ledger, mut after: u64, agent: Option<Name>, follow: bool, to: &mut Outgoing) -> Result<()> {
    let mut progress = ledger.progress();
    let _ = ledger.flush().await;
    let forgone = if after == 0 { ledger.lookup().dropped_through(agent.as_ref())? } else { 0 };
    loop {
        progress.mark_unchanged();
        let newest = ledger.lookup().cursor()?;
        if after > newest {
            let error = ErrorKind::Usage.error(format!("the cursor {after} is past the newest event, {newest}"));
            return Err(error.hint("it may come from another state folder"));
        }
        while after < newest {
            let (last, agent) = (newest.min(after + PAGE), agent.clone());
            to.item(ledger.query(move |reader| reader.kept_events(after, last, agent.as_ref(), forgone)).await?)
                .await?;
            after = last;
        }
        if !follow || progress.changed().await.is_err() {
            return to.reply(()).await;
        }
    }
}

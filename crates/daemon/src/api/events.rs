use ostler_core::{ErrorKind, Name, Result};
use ostler_ledger::Ledger;

use super::connection::Outgoing;

const PAGE: u64 = 4000;

/// Reads from the ledger alone, so a client that stalls holds nothing up and misses nothing.
pub async fn send(ledger: &Ledger, mut after: u64, agent: Option<Name>, follow: bool, to: &mut Outgoing) -> Result<()> {
    let (mut progress, mut accepted) = (ledger.progress(), false);
    let _ = ledger.flush().await;
    let forgone = if after == 0 { ledger.lookup().dropped_through(agent.as_ref())? } else { 0 };
    loop {
        progress.mark_unchanged();
        let newest = ledger.lookup().cursor()?;
        if after > newest {
            let error = ErrorKind::Usage.error(format!("the cursor {after} is past the newest event, {newest}"));
            return Err(error.hint("it may come from another state folder"));
        }
        if !std::mem::replace(&mut accepted, true) {
            to.accept().await;
        }
        while after < newest {
            let agent = agent.clone();
            let page = ledger.query(move |reader| {
                let last = newest.min(reader.page_end(after, PAGE, agent.as_ref())?);
                Ok((last, reader.kept_events(after, last, agent.as_ref(), forgone)?))
            });
            let (last, events) = page.await?;
            to.item(events).await?;
            after = last;
        }
        if !follow || progress.changed().await.is_err() {
            return to.reply(()).await;
        }
    }
}

/// An agent's newest events other than usage, which an index finds however large the ledger is, and then new ones.
/// A client that falls more than a page behind skips the older.
pub async fn watch_history(ledger: &Ledger, name: &Name, tail: u32, to: &mut Outgoing) -> Result<()> {
    let (mut progress, mut after, mut most) = (ledger.progress(), 0, tail.min(PAGE as u32));
    let _ = ledger.flush().await;
    to.accept().await;
    loop {
        progress.mark_unchanged();
        let newest = ledger.lookup().cursor()?;
        let events = ledger.lookup().newest_history(name, after, newest, most)?;
        if !events.is_empty() {
            to.item(events).await?;
        }
        if progress.changed().await.is_err() {
            return to.reply(()).await;
        }
        (after, most) = (newest, PAGE as u32);
    }
}

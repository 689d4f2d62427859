//! When a node calls the database. One with no lease and nothing to send sets no timer.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use ostler_meter::RENEWAL;

use crate::node::Node;

/// Lets the calls that waited for a slice take it, before it can be handed back.
const BREATH: Duration = Duration::from_millis(2);
const BILL_DELAY: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(15);

pub async fn run(node: Arc<Node>) {
    let mut progress = node.ledger.progress();
    // A new daemon calls at once, since the last one may have left leases.
    let (mut owed, mut last, mut retry) = (Some(Instant::now()), None::<Instant>, Duration::ZERO);
    loop {
        if owed.is_none() && node.has_unsent() {
            owed = Some(Instant::now() + BILL_DELAY).max(last.map(|last| last + RENEWAL));
        }
        let pools = node.pools();
        let due = pools.iter().filter_map(|(_, pool)| pool.due()).chain(owed).min();
        let is_awaited = pools.iter().any(|(_, pool)| pool.is_needed());
        let rest = last.map(|last| last + if is_awaited { retry.min(FIRST_RETRY) } else { retry });
        let due = due.map(|due| rest.map_or(due, |rest| rest.max(due)));
        if due.is_none_or(|due| due > Instant::now()) {
            tokio::select! {
                () = node.wake.notified() => {}
                Ok(()) = progress.changed(), if owed.is_none() => {}
                () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now).into()), if due.is_some() => {}
            }
            continue;
        }
        match node.exchange(|_| false).await {
            Ok(()) => (owed, retry) = (None, Duration::ZERO),
            Err(error) => {
                if retry.is_zero() {
                    eprintln!("{} {error}", jiff::Timestamp::now());
                }
                retry = (retry * 2).clamp(FIRST_RETRY, LAST_RETRY);
            }
        }
        last = Some(Instant::now());
        tokio::time::sleep(BREATH).await;
    }
}

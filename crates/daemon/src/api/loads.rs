use ostler_core::{Context, Name, Result, watch::Load};
use ostler_process::os::{Loads, Root};

use crate::fleet::Fleet;

pub async fn read(fleet: &Fleet) -> Result<Vec<(Name, Load)>> {
    let mut roots: Vec<(Name, Root)> = Vec::new();
    for agent in fleet.all() {
        roots.extend(agent.peek().roots().into_iter().map(|root| (agent.name().clone(), root)));
    }
    let read = tokio::task::spawn_blocking(move || {
        let loads = std::cell::LazyCell::new(Loads::read);
        roots.into_iter().filter_map(|(name, root)| Some((name, loads.of(root)?))).collect()
    });
    read.await.cannot("read the agents' processes")
}

use std::sync::Arc;

use ostler_core::{
    Name, Result,
    api::{Request, Verb},
    pool::{Database, PoolChange, PoolName, Pools},
};

use crate::{agent::Agent, fleet::Fleet};

const KEY: &str = "budget.pool";

/// The pools that the request would set agents spending from.
fn drawn_on(fleet: &Fleet, request: &Request) -> Vec<PoolName> {
    let of = |agent: Agent| agent.peek().pool();
    let named = |name: &Name| of(fleet.get(name).ok()?);
    match request {
        Request::Act { names, verb: Verb::Start { .. } | Verb::Restart { .. } | Verb::Resume } => match &names[..] {
            [] => fleet.all().into_iter().filter_map(of).collect(),
            names => names.iter().filter_map(named).collect(),
        },
        // A turn of a running agent finds out for itself, like a call.
        Request::Ask { name, .. } => {
            let is_live = fleet.get(name).is_ok_and(|agent| agent.peek().status().state.is_live());
            named(name).filter(|_| !is_live).into_iter().collect()
        }
        Request::SetConfig { key, value: Some(value), .. } if key == KEY => value.parse().into_iter().collect(),
        Request::BeginForeground(order) => {
            let given = order.config.iter().filter(|(key, _)| key == KEY).filter_map(|(_, value)| value.parse().ok());
            given.chain(named(&order.name)).collect()
        }
        _ => Vec::new(),
    }
}

/// Takes up the URL that came with a request, and looks up the pools that it draws on.
/// A request that has nothing to do with pools neither waits for the database nor fails with it.
pub async fn prepare(fleet: &Arc<Fleet>, offered: Option<Database>, request: &Request) -> Result<()> {
    let (shared, pools) = (fleet.shared.clone(), drawn_on(fleet, request));
    let asks_database = matches!(request, Request::ChangePool { .. } | Request::ListPools { .. })
        || matches!(request, Request::Report(query) if query.cluster);
    if let Some(database) = offered {
        let noted = shared.note_database(database.clone());
        // Of several agents, those in pools fail by themselves, unless a local pool would stand in for the shared one.
        let goes_on = matches!(request, Request::Act { names, .. } if names.len() != 1)
            && !pools.iter().any(|name| shared.pools.is_local(*name));
        if asks_database || !pools.is_empty() {
            let used = if noted.is_ok() { shared.use_database(database).await } else { noted };
            used.or_else(|error| if goes_on { Ok(()) } else { Err(error) })?;
        } else {
            tokio::spawn(async move { shared.use_database(database).await });
        }
    }
    let _ = fleet.shared.pools.refresh(&pools).await;
    Ok(())
}

pub async fn change(fleet: &Fleet, name: PoolName, change: PoolChange) -> Result<Pools> {
    fleet.shared.pools.change(name, change).await?;
    list(fleet, Some(name)).await
}

pub async fn list(fleet: &Fleet, name: Option<PoolName>) -> Result<Pools> {
    let mut listed = fleet.shared.pools.list(name).await?;
    for agent in fleet.all() {
        let joined = agent.peek().pool();
        let pool = listed.pools.iter_mut().find(|pool| Some(pool.name) == joined);
        pool.into_iter().for_each(|pool| pool.agents.push(agent.name().clone()));
    }
    Ok(listed)
}

use std::sync::Arc;

use ostler_core::{
    Context, ErrorKind, Name, Result,
    api::{Adapter, Detail, Foreground, ForegroundOrder, Report, Verb},
    config::PASS_THROUGH,
    documents, manifest,
    status::Origin,
};
use ostler_process::os;

use super::connection::Outgoing;
use crate::{agent::Supervisor, fleet::Fleet, manifest_file};

pub async fn register(fleet: &Fleet, name: Name, adapter: Adapter) -> Result<Detail> {
    let restored = fleet.check_known(Some(&name)).is_ok();
    let (agent, notes) = match adapter {
        Adapter::Kind(kind) => (fleet.register(name, Origin::BuiltIn, manifest::built_in(&kind)?).await?, Vec::new()),
        Adapter::Manifest(path) => {
            let file = manifest_file::locate(path);
            let manifest = manifest_file::read(&file)?;
            (fleet.register(name, Origin::File(file), manifest).await?, Vec::new())
        }
        Adapter::Engine(entry, at) => super::store::register_engine(fleet, name, *entry, at).await?,
    };
    Ok(Detail { restored, notes, ..agent.peek().detail() })
}

pub async fn list(fleet: &Fleet) -> documents::Fleet {
    let agents = fleet.all();
    for agent in &agents {
        agent.settle_for_reading().await;
    }
    documents::Fleet::of(agents.iter().map(|agent| agent.peek().instance()).collect())
}

/// Makes a change, and returns once it is committed.
pub async fn change<T>(fleet: &Fleet, name: &Name, change: impl FnOnce(&mut Supervisor) -> Result<T>) -> Result<T> {
    let agent = fleet.get(name)?;
    let changed = change(&mut agent.lock())?;
    agent.settle().await.map(|()| changed)
}

/// Acts on all the agents at once, and reports on them in order. An unknown name stops it before it begins.
pub async fn act(fleet: &Arc<Fleet>, mut names: Vec<Name>, mut verb: Verb, to: &mut Outgoing) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    let deletes = matches!(verb, Verb::Remove { delete: true, .. });
    let find =
        |name| fleet.get(name).or_else(|error| if deletes { fleet.removed(name)?.ok_or(error) } else { Err(error) });
    let agents = match names.is_empty() {
        true => fleet.all().into_iter().filter(|agent| agent.suits(&verb)).collect(),
        false => names.iter().map(find).collect::<Result<Vec<_>>>()?,
    };
    let env = Arc::new(match &mut verb {
        Verb::Start { env } | Verb::Restart { env, .. } => std::mem::take(env),
        _ => Default::default(),
    });
    let verb = Arc::new(verb);
    let mut reports = Vec::new();
    for agent in agents {
        let (fleet, verb, env) = (fleet.clone(), verb.clone(), env.clone());
        reports.push(tokio::spawn(async move {
            Report { result: agent.act(&fleet, &verb, env).await, name: agent.name().clone() }
        }));
        // Each start does some file work, and other agents' usage should not wait behind a thousand of them.
        tokio::task::yield_now().await;
    }
    for report in reports {
        to.item(report.await.cannot("finish the command")?).await?;
    }
    to.reply(()).await
}

pub async fn begin_foreground(fleet: &Fleet, order: ForegroundOrder, pid: i32) -> Result<Foreground> {
    let applies =
        |key: &str| ["budget.", "cost.", "metering.", PASS_THROUGH].iter().any(|start| key.starts_with(start));
    let mut checked = ostler_core::config::Config::default();
    order.config.iter().try_for_each(|(key, value)| checked.set(key, value))?;
    if let Some((key, _)) = order.config.iter().find(|(key, _)| !applies(key)) {
        return Err(ErrorKind::Usage.error(format!("{key} has no effect on `ostler run`")));
    }
    for number in 1.. {
        let name = if number == 1 { order.name.clone() } else { format!("{}-{number}", order.name).parse()? };
        let agent = match fleet.get(&name) {
            Ok(agent) => agent,
            // Another command may register the name first.
            Err(_) => match fleet.register(name.clone(), Origin::Foreground, manifest::foreground()?).await {
                Ok(agent) => agent,
                Err(error) => fleet.get(&name).map_err(|_| error)?,
            },
        };
        if !order.any_name || agent.peek().is_free_for_foreground() {
            return change(fleet, &name, |it| it.begin_foreground(&order, os::identify(pid))).await;
        }
    }
    unreachable!("some number is free")
}

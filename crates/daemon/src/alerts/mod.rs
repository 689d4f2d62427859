//! Alerts. The lookout queues them in the ledger, and each rule's courier sends them from there.

mod courier;
mod lookout;
mod receiver;

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::Arc,
};

use courier::Courier;
use jiff::Timestamp;
use ostler_core::{
    Error, ErrorKind, Name, Result,
    alert::{Alert, AlertRules, ListedRule, News, Rule},
    api::Env,
    documents::Version,
};
use ostler_ledger::{AgentId, AlertChange, Change, StoredRule};
use parking_lot::Mutex;
use receiver::Address;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::{fleet::Fleet, seal::random_id, shared::Shared};

const MOST_RULES: usize = 100;

#[derive(Default)]
pub struct Alerts {
    rules: Mutex<BTreeMap<Name, Active>>,
    changed: Notify,
}

struct Active {
    stored: StoredRule,
    /// What it last said about each subject of each agent.
    marks: HashMap<(AgentId, String), String>,
    courier: Arc<Courier>,
    _errand: AbortOnDropHandle<()>,
}

impl Active {
    fn begin(shared: &Arc<Shared>, name: &Name, stored: StoredRule) -> Result<Self> {
        let marks = shared.ledger.lookup().alert_marks(name)?.into_iter().collect();
        let courier = Arc::new(Courier::new(shared.clone(), name.clone(), stored.sealed.clone()));
        Ok(Self { stored, marks, _errand: AbortOnDropHandle::new(tokio::spawn(courier.clone().run())), courier })
    }
}

fn alert(id: String, rule: &Name, at: Timestamp, news: News) -> Alert {
    Alert { schema_version: Version, id, rule: rule.clone(), at, news }
}

fn unknown(name: &Name) -> Error {
    ErrorKind::NotFound.error(format!("there is no alert named '{name}'")).hint("`ostler alert list` shows them")
}

pub fn start(fleet: &Arc<Fleet>) -> Result<()> {
    let shared = &fleet.shared;
    let stored = shared.ledger.lookup().alert_rules()?;
    for (name, stored) in stored {
        shared.alerts.rules.lock().insert(name.clone(), Active::begin(shared, &name, stored)?);
    }
    tokio::spawn(lookout::Lookout::new(fleet.clone())?.run());
    Ok(())
}

/// Returns whether it replaced a rule. The alerts that await delivery then go to the new receiver.
pub async fn add(fleet: &Fleet, name: Name, mut rule: Rule, env: Env, cwd: PathBuf) -> Result<bool> {
    let shared = &fleet.shared;
    fleet.check_known(rule.agent.as_ref())?;
    let address = Address::checked(rule.receiver.clone(), env, cwd, &shared.state)?;
    rule.receiver = address.listed();
    rule.on.sort();
    rule.on.dedup();
    shared.ledger.flush().await?;
    let replaced = {
        let mut rules = shared.alerts.rules.lock();
        let earlier = rules.get(&name).map(|active| active.stored.since);
        if earlier.is_none() && rules.len() >= MOST_RULES {
            return Err(Error::failed(format!("there may be {MOST_RULES} alerts at most")).hint("remove one first"));
        }
        let since = earlier.map_or_else(|| shared.ledger.lookup().cursor(), Ok)?;
        let stored = StoredRule { rule, since, sealed: shared.sealer.seal(&address)? };
        let active = Active::begin(shared, &name, stored.clone())?;
        shared.ledger.push([Change::Alert(name.clone(), AlertChange::Set(stored.into()))]);
        rules.insert(name, active).is_some()
    };
    shared.alerts.changed.notify_one();
    shared.ledger.flush().await.map(|()| replaced)
}

pub async fn list(shared: &Shared) -> Result<AlertRules> {
    let _ = shared.ledger.flush().await;
    let listed = |(name, active): (&Name, &Active)| {
        let pending = shared.ledger.lookup().pending_alerts(name)?;
        Ok(ListedRule {
            name: name.clone(),
            rule: active.stored.rule.clone(),
            pending,
            problem: active.courier.problem(),
        })
    };
    Ok(AlertRules {
        schema_version: Version,
        alerts: shared.alerts.rules.lock().iter().map(listed).collect::<Result<_>>()?,
    })
}

/// Returns how many alerts had not been delivered.
pub async fn remove(shared: &Shared, name: Name) -> Result<u64> {
    shared.ledger.flush().await?;
    let pending = shared.ledger.lookup().pending_alerts(&name)?;
    shared.alerts.rules.lock().remove(&name).ok_or_else(|| unknown(&name))?;
    shared.ledger.push([Change::Alert(name, AlertChange::Remove)]);
    shared.ledger.flush().await.map(|()| pending)
}

/// Tries once, past the queue.
pub async fn test(shared: &Shared, name: Name) -> Result<()> {
    let courier = shared.alerts.rules.lock().get(&name).ok_or_else(|| unknown(&name))?.courier.clone();
    let news = News { text: format!("Ostler: a test of the alert '{name}'"), ..News::default() };
    courier.deliver(&alert(random_id()?, &name, Timestamp::now(), news)).await?;
    courier.revived.notify_waiters();
    Ok(())
}

//! The pools that this machine's agents may be in: its own, or once it has joined a cluster, only the database's.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use ostler_core::{
    Error, ErrorKind, Result,
    budget::Limit,
    documents::Version,
    pool::{self, DATABASE_URL, PoolChange, PoolName},
    report::{Days, ReportQuery, SpendReport},
};
use ostler_ledger::{Change, Ledger, PoolPeriod};
use ostler_meter::{Account, Exhaustion, Pool};
use ostler_process::StateDir;
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    Address,
    connection::{Connection, PATIENCE},
    identity::Identity,
    node::{Accounts, Node},
    renewal,
};

const LOCAL: &str = "pools";
const EXHAUSTED: &str = "exhausted_pools";

pub struct Pools {
    ledger: Arc<Ledger>,
    accounts: Accounts,
    local: Mutex<BTreeMap<PoolName, Limit>>,
    exhausted: Arc<Mutex<BTreeMap<PoolName, Exhaustion>>>,
    node: OnceLock<Arc<Node>>,
}

fn needs_database(what: &str) -> Error {
    ErrorKind::Usage
        .error(format!("{what} needs a database, and this machine has none"))
        .hint(format!("set {DATABASE_URL}"))
}

impl Pools {
    /// Open it once calls left by the last daemon are in the ledger, and before any agent is loaded.
    pub fn open(ledger: Arc<Ledger>) -> Result<Self> {
        let local = ledger.lookup().setting(LOCAL)?.unwrap_or_default();
        let exhausted = Arc::new(Mutex::new(ledger.lookup().setting(EXHAUSTED)?.unwrap_or_default()));
        Ok(Self { ledger, accounts: Accounts::default(), local: Mutex::new(local), exhausted, node: OnceLock::new() })
    }

    /// There is one for any name. That of a pool which does not exist refuses everything.
    pub fn account(&self, name: PoolName) -> Result<Arc<Account>> {
        self.pool(name).map(|pool| pool.account())
    }

    fn pool(&self, name: PoolName) -> Result<Pool> {
        if let Some(pool) = self.accounts.lock().get(&name) {
            return Ok(pool.clone());
        }
        let pool = Pool::new(name, self.exhausted.lock().get(&name).copied());
        match self.node.get() {
            Some(node) => pool.share(Default::default(), node.wake.clone()),
            None => {
                pool.load(name, &self.ledger.lookup())?;
                self.local.lock().get(&name).inspect(|limit| pool.set_limit(**limit));
            }
        }
        tokio::spawn(remember(self.ledger.clone(), self.exhausted.clone(), name, pool.clone()));
        self.accounts.lock().insert(name, pool.clone());
        Ok(pool)
    }

    pub fn is_local(&self, name: PoolName) -> bool {
        self.node.get().is_none() && self.local.lock().contains_key(&name)
    }

    /// Fails unless this node could use the database.
    pub async fn probe(&self, address: &Address) -> Result<()> {
        match self.node.get() {
            Some(node) => node.connect_to(address, |_| {}).await.map(drop),
            None => Connection::open(address, |_| {}).await.map(drop),
        }
    }

    /// From now on every pool's name means the database's pool. Later calls change the address. They must not overlap.
    pub async fn join(&self, address: Address, state: &StateDir, membership: &str) -> Result<()> {
        if let Some(node) = self.node.get() {
            *node.address.lock() = address;
            return Ok(());
        }
        let identity = Identity::begin(&self.ledger, state, membership).await?;
        let used = self.ledger.lookup().pool_totals(PoolPeriod::Node(&identity.id))?;
        used.keys().try_for_each(|name| self.pool(*name).map(drop))?;
        let node = Arc::new(Node::new(self.ledger.clone(), self.accounts.clone(), address, identity)?);
        for (name, pool) in node.pools() {
            pool.share(used.get(&name).copied().unwrap_or_default(), node.wake.clone());
        }
        tokio::spawn(renewal::run(self.node.get_or_init(|| node).clone()));
        Ok(())
    }

    /// Brings the accounts of these pools up to date. What went wrong is then in their standing.
    pub async fn refresh(&self, names: &[PoolName]) -> Result<()> {
        let Some(node) = self.node.get().filter(|_| !names.is_empty()) else { return Ok(()) };
        names.iter().try_for_each(|name| self.pool(*name).map(drop))?;
        node.exchange(|name| names.contains(&name)).await
    }

    /// Hands back the leases and sends the bill, if that can be done soon.
    pub async fn sign_off(&self) {
        let Some(node) = self.node.get() else { return };
        let holds = node.pools().iter().any(|(_, pool)| pool.is_in_use());
        node.pools().iter().for_each(|(_, pool)| pool.recall(true));
        let last_word = async {
            node.send_bill().await?;
            if holds { node.exchange(|_| false).await } else { Ok(()) }
        };
        let _ = tokio::time::timeout(PATIENCE, last_word).await;
    }

    pub async fn change(&self, name: PoolName, change: PoolChange) -> Result<()> {
        if let Some(node) = self.node.get() {
            return node.connect().await?.change(name, change).await;
        }
        self.ledger.health()?;
        let existing = self.local.lock().get(&name).copied();
        let limit = match (change, existing) {
            (PoolChange::Create { time_zone: Some(_), .. }, _) => return Err(needs_database("--time-zone")),
            (PoolChange::Reclaim { .. }, _) => return Err(needs_database("--reclaim")),
            (PoolChange::Create { .. }, Some(_)) => return Err(name.taken()),
            (PoolChange::Set { .. }, None) => return Err(name.unknown()),
            (PoolChange::Create { limit, .. }, None) => limit,
            (PoolChange::Set { dimension, value, scope }, Some(limit)) => {
                limit.check_kind(name, dimension, scope).map(|()| Limit { value, ..limit })?
            }
        };
        self.pool(name)?.set_limit(limit);
        self.local.lock().insert(name, limit);
        self.ledger.push([Change::Setting(LOCAL, json!(*self.local.lock()))]);
        self.ledger.flush().await
    }

    /// All the pools, or the one named. Their `agents` are left empty.
    pub async fn list(&self, only: Option<PoolName>) -> Result<pool::Pools> {
        let mut listed = pool::Pools { schema_version: Version, node: None, pools: Vec::new(), nodes: Vec::new() };
        if let Some(node) = self.node.get() {
            node.exchange(|name| only.is_none_or(|only| only == name)).await?;
            let connection = node.connect().await?;
            (listed.pools, listed.nodes) = (connection.pools(only).await?, connection.nodes().await?);
            listed.node = Some(node.name());
            for shared in &mut listed.pools {
                let here = self.accounts.lock().get(&shared.name).map(|pool| pool.account().standing());
                shared.exhausted |= here.is_some_and(|here| here.barred_by().is_some());
            }
        } else {
            let local = self.local.lock().clone();
            let wanted = local.into_keys().filter(|name| only.is_none_or(|only| only == *name));
            listed.pools = wanted.map(|name| self.view(name)).collect::<Result<_>>()?;
        }
        only.filter(|_| listed.pools.is_empty()).map_or(Ok(listed), |name| Err(name.unknown()))
    }

    fn view(&self, name: PoolName) -> Result<pool::Pool> {
        let budget = self.account(name)?.standing().pool.and_then(|pool| pool.budget);
        let pool::PoolBudget { limit, spent, exhausted, renews_at, .. } = budget.ok_or_else(|| name.unknown())?;
        let exhausted = exhausted.is_some();
        let (remaining, leases, agents) = (limit.value.saturating_sub(spent), Vec::new(), Vec::new());
        Ok(pool::Pool { name, shared: false, limit, spent, remaining, exhausted, renews_at, leases, agents })
    }

    /// Every node's spend, with this one's up to date.
    pub async fn report(&self, query: &ReportQuery, days: Days) -> Result<SpendReport> {
        let node = self.node.get().ok_or_else(|| needs_database("a report on the cluster"))?;
        node.send_bill().await?;
        node.connect().await?.report(query, days).await
    }
}

/// Keeps in the ledger that a pool has refused a call, which its sums alone would not tell a new daemon.
/// Those who follow the fleet look again too.
async fn remember(ledger: Arc<Ledger>, all: Arc<Mutex<BTreeMap<PoolName, Exhaustion>>>, name: PoolName, pool: Pool) {
    let signal = pool.account().breach_signal();
    loop {
        signal.notified().await;
        ledger.activity.stir();
        let mut all = all.lock();
        let Some(now) = pool.exhaustion().filter(|now| now.as_ref() != all.get(&name)) else { continue };
        all.remove(&name);
        all.extend(now.map(|now| (name, now)));
        ledger.push([Change::Setting(EXHAUSTED, json!(*all))]);
    }
}

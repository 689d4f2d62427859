//! A node's one exchange with the database: its spend and its bill go out, and slices come back.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use ostler_core::{Error, Result, budget::Amount, pool::PoolName};
use ostler_ledger::{Ledger, PoolPeriod};
use ostler_meter::{Pool, Slice};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;

use crate::{
    Address,
    connection::{Connection, Notice},
    identity::Identity,
};

const BILL_ROWS: u32 = 2000;

pub type Accounts = Arc<Mutex<BTreeMap<PoolName, Pool>>>;

pub struct Node {
    pub ledger: Arc<Ledger>,
    pub accounts: Accounts,
    /// Notified when an exchange may be due.
    pub wake: Arc<Notify>,
    pub address: Mutex<Address>,
    pub identity: Mutex<Identity>,
    /// The bill's version when this daemon started.
    first_version: i64,
    session: tokio::sync::Mutex<Session>,
}

#[derive(Default)]
struct Session {
    /// Kept only while the database's notices matter.
    connection: Option<Connection>,
    /// A request that was given up may still arrive, after a later one. The database goes by this number.
    turn: u64,
    failure: Option<(std::time::Instant, Error)>,
}

impl Node {
    pub fn new(ledger: Arc<Ledger>, accounts: Accounts, address: Address, identity: Identity) -> Result<Self> {
        let (first_version, (wake, session)) = (ledger.lookup().bill_version()?, Default::default());
        Ok(Self { ledger, accounts, wake, address: address.into(), identity: identity.into(), first_version, session })
    }

    pub fn name(&self) -> String {
        self.address.lock().node.clone().unwrap_or_else(|| self.identity.lock().name.clone())
    }

    pub fn pools(&self) -> Vec<(PoolName, Pool)> {
        self.accounts.lock().clone().into_iter().collect()
    }

    /// Refuses any database but the one that this node first reached.
    pub async fn connect_to(
        &self,
        address: &Address,
        hear: impl Fn(Notice<'_>) + Send + 'static,
    ) -> Result<Connection> {
        let connection = Connection::open(address, hear).await?;
        let mut identity = self.identity.lock();
        if identity.cluster.is_none() {
            identity.cluster = Some(connection.cluster.clone());
            self.ledger.push([identity.saved()]);
        }
        if identity.cluster.as_ref() != Some(&connection.cluster) {
            let hint = "to move the node, stop its daemon and delete database.sealed from its state folder";
            return Err(address.failure("it is not the one that this node belongs to").hint(hint));
        }
        Ok(connection)
    }

    /// A connection for one command.
    pub async fn connect(&self) -> Result<Connection> {
        let address = self.address.lock().clone();
        self.connect_to(&address, |_| {}).await
    }

    async fn listen(&self) -> Result<Connection> {
        let (address, accounts) = (self.address.lock().clone(), self.accounts.clone());
        let hear = move |notice: Notice<'_>| {
            // Notices may be missed while there is no connection.
            let concerns = |name: &PoolName| !matches!(notice, Notice::Pool(named) if named != name.as_str());
            for (_, pool) in accounts.lock().iter().filter(|(name, _)| concerns(name)) {
                if matches!(notice, Notice::Closed) { pool.renew() } else { pool.recall(false) }
            }
        };
        self.connect_to(&address, hear).await
    }

    pub fn has_unsent(&self) -> bool {
        let sent = self.identity.lock().sent;
        self.ledger.lookup().bill_version().is_ok_and(|version| version > sent)
    }

    /// Takes in the pools that hold a lease or want one, and those that `also` picks.
    pub async fn exchange(&self, also: impl Fn(PoolName) -> bool) -> Result<()> {
        let (queued, mut session) = (std::time::Instant::now(), self.session.lock().await);
        // Those who queued behind a failure share it, and do not each wait out their own.
        let done = match session.failure.clone().filter(|(at, _)| *at > queued) {
            Some((_, error)) => return Err(error),
            None => self.converse(&mut session, also).await,
        };
        let pools = self.pools();
        for (_, pool) in &pools {
            done.as_ref().map_or_else(|error| pool.cut_off(error.clone()), |()| pool.reconnect());
        }
        if done.is_err() || !pools.iter().any(|(_, pool)| pool.listens()) {
            session.connection = None;
        }
        session.failure = done.clone().err().map(|error| (std::time::Instant::now(), error));
        self.wake.notify_one();
        self.ledger.activity.stir();
        done
    }

    async fn converse(&self, session: &mut Session, also: impl Fn(PoolName) -> bool) -> Result<()> {
        // Nothing is given up until there is a connection to give it up on.
        let connection = match session.connection.take().filter(|connection| !connection.is_closed()) {
            Some(connection) => session.connection.insert(connection),
            None => session.connection.insert(self.listen().await?),
        };
        let identity = self.identity.lock().clone();
        let bill = self.ledger.lookup().bill_after(identity.sent, BILL_ROWS)?;
        let mut asks = Vec::new();
        for id in &identity.earlier {
            let spent = self.ledger.lookup().pool_totals(PoolPeriod::Node(id))?;
            let report = |(name, used): (PoolName, Amount)| (name, json!({"pool": name, "id": id, "used": used}), None);
            asks.extend(spent.into_iter().map(report));
        }
        for (name, pool) in self.pools().into_iter().filter(|(name, pool)| pool.is_in_use() || also(*name)) {
            let ask = pool.ask();
            let mut spelt = json!(ask);
            spelt["pool"] = json!(name);
            asks.push((name, spelt, Some((pool, ask))));
        }
        asks.sort_by_key(|(name, ..)| *name);
        session.turn += 1;
        let word = json!({
            "id": identity.id, "name": self.name(), "life": identity.life, "turn": session.turn,
            "first_version": self.first_version, "bill": bill,
            "asks": asks.iter().map(|(_, spelt, _)| spelt).collect::<Vec<_>>(),
        });
        let asked_at = Timestamp::now();
        let slices: Option<Vec<Option<Slice>>> =
            connection.one("SELECT ostler.exchange($1::jsonb)::text", &word).await?;
        let mut identity = self.identity.lock();
        let Some(slices) = slices else {
            if identity.place.take().is_some() {
                self.ledger.push([identity.saved()]);
            }
            let error = Error::failed("this state folder is an older copy of one that the database has heard from");
            return Err(error.hint("run `ostler daemon stop --keep-agents`, and it will come back with a new lease"));
        };
        for ((.., asker), slice) in asks.into_iter().zip(slices) {
            asker.inspect(|(pool, ask)| pool.answer(ask, asked_at, slice));
        }
        if !bill.is_empty() || !identity.earlier.is_empty() {
            identity.sent = bill.last().map_or(identity.sent, |row| row.version);
            self.ledger.push(identity.forget_earlier().into_iter().chain([identity.saved()]));
        }
        Ok(())
    }

    /// Sends all that the ledger has of the bill by now.
    pub async fn send_bill(&self) -> Result<()> {
        self.ledger.flush().await?;
        let version = self.ledger.lookup().bill_version()?;
        while self.identity.lock().sent < version {
            self.exchange(|_| false).await?;
        }
        Ok(())
    }
}

//! What every agent's supervisor uses.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use ostler_core::{Context, Name, Result, api::Route};
use ostler_ledger::{Change, Ledger};
use ostler_meter::Meter;
use ostler_process::{StateDir, files, os, service::Service, socket};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use crate::{membership::Membership, seal::Sealer, vault::Digests};

const METER_PORT: &str = "meter_port";
const ROUTES: &str = "routes";

pub struct Shared {
    pub service: Arc<Service>,
    pub state: StateDir,
    pub ledger: Arc<Ledger>,
    pub meter: Arc<Meter>,
    pub pools: ostler_cluster::Pools,
    pub membership: Membership,
    pub sealer: Sealer,
    pub digests: Digests,
    pub alerts: crate::alerts::Alerts,
    pub tenure: crate::tenure::Tenure,
    /// Syncs wait for the disk, and must not take every blocking thread to do so.
    pub syncs: Semaphore,
    /// Notified when work may have left freed memory behind.
    pub worked: Notify,
    pub web: crate::web::Web,
    routes: Mutex<BTreeMap<Name, Route>>,
    meter_port: Mutex<Option<u16>>,
    last_id: AtomicI64,
}

impl Shared {
    pub async fn open(service: Arc<Service>) -> Result<Arc<Self>> {
        let state = service.state().clone();
        // SQLite gives its side files the mode of the first.
        files::append(&state.ledger()).cannot("open the ledger")?;
        let ledger = Arc::new(Ledger::open(&state.ledger())?);
        let routes = ledger.lookup().setting(ROUTES)?.unwrap_or_default();
        let shared = Arc::new(Self {
            meter: Meter::open(ledger.clone(), state.clone()).await?,
            pools: ostler_cluster::Pools::open(ledger.clone())?,
            membership: Membership::default(),
            sealer: Sealer::open(&state.sealing_key())?,
            digests: Digests::default(),
            alerts: Default::default(),
            tenure: crate::tenure::Tenure::begin(&state),
            syncs: Semaphore::new(2),
            worked: Notify::new(),
            web: Default::default(),
            routes: Mutex::new(routes),
            meter_port: Mutex::default(),
            last_id: AtomicI64::new(0),
            service,
            state,
            ledger,
        });
        shared.rejoin().await?;
        tokio::spawn(shared.clone().trim_when_idle());
        Ok(shared)
    }

    /// The time in microseconds, never the same twice.
    pub fn new_id(&self) -> i64 {
        let now = Timestamp::now().as_microsecond();
        self.last_id.fetch_max(now - 1, Ordering::Relaxed);
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn routes(&self) -> BTreeMap<Name, Route> {
        self.routes.lock().clone()
    }

    pub fn set_routes(&self, routes: BTreeMap<Name, Route>) {
        self.ledger.push([Change::Setting(ROUTES, serde_json::json!(routes))]);
        *self.routes.lock() = routes;
    }

    pub fn meter_port(&self) -> Option<u16> {
        *self.meter_port.lock()
    }

    /// Starts the proxy if it is not serving yet. No port is opened until an agent needs one.
    pub fn serve_meter(&self) -> Result<u16> {
        if let Some(port) = self.meter_port() {
            return Ok(port);
        }
        let recorded = self.ledger.lookup().setting(METER_PORT)?.unwrap_or(0);
        let listen = || {
            let held = self.service.held_meter_listener();
            let listener = held.map_or_else(|| self.service.open_meter_listener(recorded), Ok)?;
            listener.set_nonblocking(true)?;
            std::io::Result::Ok((listener.local_addr()?.port(), tokio::net::TcpListener::from_std(listener)?))
        };
        let (port, listener) = listen().cannot("open the meter's port")?;
        let listen = |path: std::path::PathBuf| {
            path.parent().map(files::create_dir).transpose()?;
            let listener = socket::listen(&path)?;
            listener.set_nonblocking(true).and_then(|()| tokio::net::UnixListener::from_std(listener))
        };
        tokio::spawn(
            self.meter.clone().serve_socket(listen(self.state.meter_socket()).cannot("open the meter's socket")?),
        );
        self.ledger.push([Change::Setting(METER_PORT, port.into())]);
        tokio::spawn(self.meter.clone().serve(listener));
        Ok(*self.meter_port.lock().insert(port))
    }

    async fn trim_when_idle(self: Arc<Self>) {
        let mut progress = self.ledger.progress();
        let mut work = async || {
            tokio::select! {
                () = self.worked.notified() => {}
                Ok(()) = progress.changed() => {}
            }
        };
        loop {
            work().await;
            while tokio::time::timeout(Duration::from_millis(1200), work()).await.is_ok() {}
            os::trim_heap();
        }
    }
}

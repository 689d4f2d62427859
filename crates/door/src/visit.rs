//! A proven caller at one door, and its share of that door.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::{Host, Pin, a2a::Live};

pub const MOST_CONNECTIONS: usize = 256;
pub const MOST_TURNS: usize = 256;
/// Of requests that are being read, and messages whose turns have not ended.
pub const MOST_BYTES: usize = 64 << 20;

pub struct Share {
    pub connections: Semaphore,
    pub bytes: Arc<Semaphore>,
    pub turns: Mutex<HashMap<String, Live>>,
}

impl Share {
    /// Kept for the whole process, since a turn may outlast the listener that it came through.
    pub fn of(door: &Pin, caller: &Pin) -> Arc<Self> {
        static ALL: Mutex<BTreeMap<(Pin, Pin), Weak<Share>>> = Mutex::new(BTreeMap::new());
        let (mut all, key) = (ALL.lock(), (door.clone(), caller.clone()));
        all.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (connections, bytes) = (Semaphore::new(MOST_CONNECTIONS), Semaphore::new(MOST_BYTES).into());
            let share = Arc::new(Self { connections, bytes, turns: Mutex::default() });
            all.retain(|_, share| share.strong_count() > 0);
            all.insert(key, Arc::downgrade(&share));
            share
        })
    }
}

pub struct Visit<H> {
    pub host: Arc<H>,
    pub caller: Pin,
    pub share: Arc<Share>,
    /// Where the connection arrived.
    pub address: SocketAddr,
}

impl<H: Host> Visit<H> {
    /// Waits until `loss` finds something, looking now and after each change of peers or policy.
    pub async fn until<T>(&self, loss: impl Fn(&H, &Pin) -> Option<T>) -> T {
        let mut changes = self.host.changes();
        loop {
            changes.mark_unchanged();
            if let Some(found) = loss(&self.host, &self.caller) {
                return found;
            }
            if changes.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }
}

//! Who this node is to the database.
//!
//! A daemon takes over the leases of the one before it, which is safe only if that one is dead. The state folder's
//! lock proves that for one folder in one boot. A copy of the folder, or a new boot, therefore gets a new id: it goes on
//! reporting what was spent under the old one, but never gets the rest of the old one's leases.

use ostler_core::{Context, Result};
use ostler_ledger::{Change, Ledger, NodeChange};
use ostler_process::{StateDir, place};
use serde::{Deserialize, Serialize};

const SETTING: &str = "node";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Identity {
    pub id: String,
    /// The host's name, and something to tell its state folders apart.
    pub name: String,
    pub place: Option<String>,
    /// Counts the daemons that have had this id.
    pub life: u64,
    /// Ids whose spend from pools the database may not have yet.
    pub earlier: Vec<String>,
    pub cluster: Option<String>,
    /// The version up to which the database has the bill.
    pub sent: i64,
    membership: String,
}

impl Identity {
    /// The identity of a new daemon. A node that left its cluster comes back with another `membership`.
    pub async fn begin(ledger: &Ledger, state: &StateDir, membership: &str) -> Result<Self> {
        let mut this: Self = ledger.lookup().setting(SETTING)?.unwrap_or_default();
        let place = place::of(&state.ledger()).cannot("identify the state folder")?;
        let is_new = this.membership != membership;
        let mut changes = Vec::new();
        if is_new || place.is_none() || place != this.place {
            let id = format!("{:016x}", getrandom::u64().cannot("get random bytes")?);
            changes.push(Change::Node(NodeChange::Become(id.clone())));
            this.earlier.extend(Some(std::mem::replace(&mut this.id, id)).filter(|id| !id.is_empty()));
        }
        if is_new {
            changes.extend(this.forget_earlier());
            (this.cluster, this.sent, this.membership) = (None, 0, membership.into());
        }
        let folder = state.root().to_string_lossy().bytes().fold(0u16, |sum, it| sum.wrapping_mul(31) ^ u16::from(it));
        this.name = format!("{}-{folder:04x}", whoami::hostname().cannot("find this machine's name")?);
        (this.place, this.life) = (place, this.life + 1);
        ledger.push(changes.into_iter().chain([this.saved()]));
        ledger.flush().await.map(|()| this)
    }

    pub fn forget_earlier(&mut self) -> Vec<Change> {
        self.earlier.drain(..).map(|id| Change::Node(NodeChange::Forget(id))).collect()
    }

    pub fn saved(&self) -> Change {
        Change::Setting(SETTING, serde_json::json!(self))
    }
}

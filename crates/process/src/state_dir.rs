use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use ostler_core::Name;

/// Where everything is inside the state folder.
#[derive(Clone, Debug)]
pub struct StateDir(PathBuf);

impl StateDir {
    /// `root` must be absolute.
    pub fn new(root: PathBuf) -> Self {
        Self(root.components().collect())
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn ledger(&self) -> PathBuf {
        self.0.join("ledger.db")
    }

    pub fn reservations(&self) -> PathBuf {
        self.0.join("reservations")
    }

    pub fn secrets(&self) -> PathBuf {
        self.0.join("secrets.toml")
    }

    pub fn sealing_key(&self) -> PathBuf {
        self.0.join("sealing.key")
    }

    pub fn control_socket(&self) -> PathBuf {
        self.0.join("control.sock")
    }

    /// The meter, for sandboxes with no network. It is alone in its folder.
    pub fn meter_socket(&self) -> PathBuf {
        self.0.join("meter").join("meter.sock")
    }

    pub fn lock(&self) -> PathBuf {
        self.0.join("service.lock")
    }

    pub fn daemon_log(&self) -> PathBuf {
        self.0.join("daemon.log")
    }

    pub fn home(&self, agent: &Name) -> PathBuf {
        self.0.join("agents").join(&**agent)
    }

    /// What Ostler keeps about each agent outside that agent's home.
    pub fn stalls(&self) -> PathBuf {
        self.0.join("stalls")
    }

    pub fn stall(&self, agent: &Name) -> Stall {
        Stall(self.stalls().join(&**agent))
    }

    /// The value of [`crate::os::MARK`] for the processes of one spawn.
    pub fn mark(&self, spawn: i64) -> String {
        format!("{spawn}@{}", self.0.display())
    }

    pub fn made_mark(&self, mark: &OsStr) -> bool {
        mark.to_string_lossy().split_once('@').is_some_and(|(_, root)| root == self.0.to_string_lossy())
    }
}

/// One agent's journals and its keeper's socket.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Stall(pub PathBuf);

impl Stall {
    pub fn socket(&self) -> PathBuf {
        self.0.join("keeper.sock")
    }

    /// The agent's output, masked. The keeper writes it.
    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    /// Ostler's own lines in the agent's log. The daemon writes it.
    pub fn notes(&self) -> PathBuf {
        self.0.join("notes")
    }

    /// The agent's private key.
    pub fn identity(&self) -> PathBuf {
        self.0.join("identity.key")
    }

    /// Its engines, peers, policy and API routes, sealed under that key.
    pub fn store(&self) -> PathBuf {
        self.0.join("store.sealed")
    }

    /// The stall of one caller or rollout.
    pub fn guest(&self, key: &str) -> Self {
        Self(self.0.join("guests").join(key))
    }

    /// Only a guest's home is inside its stall.
    pub fn guest_home(&self) -> PathBuf {
        self.0.join("home")
    }

    pub fn protocols(&self) -> PathBuf {
        self.0.join("protocol")
    }

    /// What the daemon must read from one spawn, unmasked. The keeper writes it.
    pub fn protocol(&self, spawn: i64) -> PathBuf {
        self.protocols().join(spawn.to_string())
    }
}

//! The database that this node belongs to. Commands bring its URL, and it is kept sealed.
//!
//! A URL binds the node once it has worked, or at once if `daemon run` was given it. Until then it is only tried, so
//! that a typing error takes no local pool from its agents and displaces no URL that works.

use std::{path::PathBuf, sync::Arc, time::Duration};

use ostler_cluster::Address;
use ostler_core::{Context, Result, pool::Database};
use ostler_process::{
    StateDir,
    files::{self, Keep},
};
use serde::{Deserialize, Serialize};

use crate::{
    seal::{self, Sealer},
    shared::Shared,
};

/// The least time between tries of a URL that has never worked.
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    database: Database,
    binds: bool,
    /// New each time that the file is made.
    id: String,
}

#[derive(Default)]
pub struct Membership {
    stored: parking_lot::Mutex<Option<Stored>>,
    joining: tokio::sync::Mutex<()>,
}

fn file(state: &StateDir) -> PathBuf {
    state.root().join("database.sealed")
}

fn read(state: &StateDir, sealer: &Sealer) -> Result<Option<Stored>> {
    let file = file(state);
    if !file.exists() {
        return Ok(None);
    }
    let stored = sealer.unseal(file.display(), &fs_err::read(&file).cannot("read the database's URL")?);
    stored.map_err(|error| error.hint("delete it, and run a command with OSTLER_DATABASE_URL set"))
}

fn store(state: &StateDir, sealer: &Sealer, database: Database, binds: bool) -> Result<Stored> {
    let id = read(state, sealer)?.map_or_else(seal::random_id, |before| Ok(before.id))?;
    let stored = Stored { database, binds, id };
    files::replace(&file(state), &sealer.seal(&stored)?, Keep::Forever).cannot("keep the database's URL")?;
    Ok(stored)
}

/// Binds a state folder whose daemon is about to start.
pub fn bind(state: &StateDir, database: Database) -> Result<()> {
    Address::parse(&database)?;
    files::claim_dir(state.root()).cannot("use the state folder")?;
    store(state, &Sealer::open(&state.sealing_key())?, database, true).map(drop)
}

impl Shared {
    /// Rejoins the cluster without waiting for the database. It must come before any agent is loaded.
    pub(crate) async fn rejoin(self: &Arc<Self>) -> Result<()> {
        let Some(stored) = read(&self.state, &self.sealer)? else { return Ok(()) };
        if stored.binds {
            self.pools.join(Address::parse(&stored.database)?, &self.state, &stored.id).await?;
        } else {
            tokio::spawn(self.clone().keep_trying());
        }
        *self.membership.stored.lock() = Some(stored);
        Ok(())
    }

    /// A command that names no node leaves the node its name.
    fn is_news(&self, database: &mut Database) -> bool {
        let stored = self.membership.stored.lock();
        database.node = database.node.take().or_else(|| stored.as_ref()?.database.node.clone());
        stored.as_ref().is_none_or(|stored| !stored.binds || stored.database != *database)
    }

    /// Keeps the URL of a node that has no working one, without trying it.
    pub fn note_database(self: &Arc<Self>, mut database: Database) -> Result<()> {
        Address::parse(&database)?;
        self.is_news(&mut database);
        let mut stored = self.membership.stored.lock();
        if stored.as_ref().is_none_or(|stored| !stored.binds && stored.database != database)
            && stored.replace(store(&self.state, &self.sealer, database, false)?).is_none()
        {
            tokio::spawn(self.clone().keep_trying());
        }
        Ok(())
    }

    /// Makes it the node's database, if it works.
    pub async fn use_database(&self, mut database: Database) -> Result<()> {
        if !self.is_news(&mut database) {
            return Ok(());
        }
        let address = Address::parse(&database)?;
        self.pools.probe(&address).await?;
        let _alone = self.membership.joining.lock().await;
        let stored = store(&self.state, &self.sealer, database, true)?;
        self.pools.join(address, &self.state, &stored.id).await?;
        *self.membership.stored.lock() = Some(stored);
        Ok(())
    }

    /// Tries a URL that has never worked whenever there is something new to bill.
    async fn keep_trying(self: Arc<Self>) {
        let mut progress = self.ledger.progress();
        while progress.changed().await.is_ok() {
            let Some(Stored { database, binds: false, .. }) = self.membership.stored.lock().clone() else { return };
            if self.use_database(database).await.is_ok() {
                return;
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}

//! An agent's key, and the store that is sealed under it.

mod digests;
mod edit;
mod sealing;

use std::sync::Arc;

pub use digests::Digests;
pub use edit::Editor;
use ostler_core::{Context, Error, Name, Result, store::Store};
use ostler_door::Identity;
use ostler_ledger::Shelf;
use ostler_process::{
    Stall,
    files::{self, Keep},
};
pub use sealing::Sealing;

use crate::seal::Sealer;

const STORE: &[u8] = b"store";

pub struct Vault {
    pub identity: Identity,
    pub store: Store,
    sealer: Sealer,
    /// The file's content when it was read.
    sealed: Vec<u8>,
}

fn label(shelf: &Shelf, name: &str) -> String {
    format!("{}\n{}\n{name}", shelf.kind, shelf.owner)
}

impl Vault {
    /// The file is read every time, so that tampering is noticed at once. `known` saves opening it again.
    pub fn open(agent: &Name, stall: &Stall, revision: u64, known: Option<Arc<Self>>) -> Result<Arc<Self>> {
        let refuse = |why: String| {
            Error::failed(format!("the sealed store of '{agent}' is refused: {why}")).hint(format!(
                "restore it from a backup, or start again with a new key: `ostler identity {agent} --reset`"
            ))
        };
        let sealed = fs_err::read(stall.store()).map_err(|error| refuse(error.to_string()))?;
        if let Some(known) = known.filter(|known| known.sealed == sealed) {
            return Ok(known);
        }
        let key = fs_err::read_to_string(stall.identity()).map_err(|error| refuse(error.to_string()))?;
        let identity = Identity::from_pem(&key).map_err(|error| refuse(error.message))?;
        let (sealer, file) = (Sealer::with_key(identity.store_key()), stall.store());
        let store = sealer.open_bytes(STORE, &sealed).and_then(|plain| serde_json::from_slice::<Store>(&plain).ok());
        match store {
            None => Err(refuse(format!("{} has been tampered with, or is from a newer Ostler", file.display()))),
            Some(store) if store.revision < revision => {
                Err(refuse(format!("{} has been replaced by an older copy", file.display())))
            }
            Some(store) => Ok(Arc::new(Self { identity, store, sealer, sealed })),
        }
    }

    /// Makes a new key and an empty store, in place of any that are there.
    pub fn create(stall: &Stall, revision: u64) -> Result<Arc<Self>> {
        let identity = Identity::generate()?;
        files::replace(&stall.identity(), identity.to_pem().as_bytes(), Keep::Forever).cannot("write the key")?;
        Self::write(stall, identity, Store { revision, ..Store::default() })
    }

    pub fn write(stall: &Stall, identity: Identity, mut store: Store) -> Result<Arc<Self>> {
        store.revision += 1;
        let sealer = Sealer::with_key(identity.store_key());
        let sealed = sealer.seal_bytes(STORE, &serde_json::to_vec(&store).cannot("seal the store")?)?;
        files::replace(&stall.store(), &sealed, Keep::Forever).cannot("write the sealed store")?;
        Ok(Arc::new(Self { identity, store, sealer, sealed }))
    }

    /// The result opens only in the same place: on this shelf, under this name.
    pub fn seal_record(&self, shelf: &Shelf, name: &str, plain: &[u8]) -> Result<Vec<u8>> {
        self.sealer.seal_bytes(label(shelf, name).as_bytes(), plain)
    }

    pub fn open_record(&self, shelf: &Shelf, name: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        let plain = self.sealer.open_bytes(label(shelf, name).as_bytes(), sealed);
        plain.ok_or_else(|| {
            Error::failed(format!(
                "a stored {} does not open with the agent's key, or is from a newer Ostler",
                shelf.kind
            ))
        })
    }
}

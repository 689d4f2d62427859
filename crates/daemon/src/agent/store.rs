//! Reading and changing an agent's sealed store.

use std::{collections::VecDeque, sync::Arc};

use ostler_core::{
    Context, ErrorKind, Result,
    documents::{Usage, Version},
    engine,
    store::{Contents, Edit, EngineView, Identity, PeerView, SealedEngine},
};
use ostler_ledger::{Change, Shelf, Ticket};
use parking_lot::Mutex;

use super::{Agent, Supervisor};
use crate::vault::{Editor, Vault};

#[derive(Default)]
pub struct Opened {
    vault: Mutex<Option<Arc<Vault>>>,
    /// Records that the ledger may not have committed, oldest first.
    pending: Mutex<VecDeque<Pending>>,
}

struct Pending {
    ticket: Ticket,
    shelf: Shelf,
    name: String,
    plain: Vec<u8>,
}

impl Supervisor {
    pub(super) fn has_vault(&self) -> bool {
        self.status.store_revision > 0 || self.stall().store().exists()
    }

    pub(super) fn vault(&self) -> Result<Arc<Vault>> {
        let mut known = self.sealed.vault.lock();
        let vault = Vault::open(&self.name, &self.stall(), self.status.store_revision, known.clone())?;
        Ok(known.insert(vault).clone())
    }

    /// The agent gets its key when it first needs one.
    pub(super) fn own_vault(&mut self) -> Result<Arc<Vault>> {
        if !self.has_vault() {
            self.keep_vault(Vault::create(&self.stall(), 0)?);
        }
        self.vault()
    }

    pub(super) fn keep_vault(&mut self, vault: Arc<Vault>) {
        self.status.store_revision = vault.store.revision;
        *self.sealed.vault.get_mut() = Some(vault);
        self.store_changed();
    }

    pub fn identity(&mut self, with_key: bool) -> Result<Identity> {
        let identity = self.own_vault()?.identity.clone();
        Ok(Identity {
            schema_version: Version,
            instance: self.name.clone(),
            fingerprint: identity.pin().to_string(),
            certificate: identity.certificate(&self.name, self.config.listen())?,
            key: with_key.then(|| identity.to_pem()),
        })
    }

    pub fn reset_identity(&mut self) -> Result<()> {
        if self.status.run_is_open() {
            return Err(self.wrong_state("reset the key of").hint("stop it first"));
        }
        self.shared.ledger.health()?;
        self.keep_vault(Vault::create(&self.stall(), self.status.store_revision)?);
        self.sealed.pending.get_mut().clear();
        self.unsaved.push(Change::Forget(self.account.id));
        Ok(())
    }

    pub(super) fn put_record(&self, shelf: Shelf, name: &str, plain: &[u8]) -> Result<()> {
        let sealed = self.vault()?.seal_record(&shelf, name, plain)?;
        let ticket = self.shared.ledger.push([Change::Record(shelf.clone(), name.into(), sealed)]);
        self.forget_committed_records();
        self.sealed.pending.lock().push_back(Pending { ticket, shelf, name: name.into(), plain: plain.into() });
        Ok(())
    }

    pub(super) fn forget_committed_records(&self) {
        let (committed, mut pending) = (self.shared.ledger.committed(), self.sealed.pending.lock());
        while pending.pop_front_if(|it| it.ticket <= committed).is_some() {}
    }

    pub(super) fn record(&self, shelf: &Shelf, name: &str) -> Result<Option<Vec<u8>>> {
        if let Some(it) = self.sealed.pending.lock().iter().rfind(|it| it.name == name && it.shelf == *shelf) {
            return Ok(Some(it.plain.clone()));
        }
        let sealed = self.shared.ledger.lookup().record(shelf, name)?;
        sealed.map(|sealed| self.vault()?.open_record(shelf, name, &sealed)).transpose()
    }

    pub(super) fn engines_use_route(&self, route: &str) -> bool {
        let uses = |it: &SealedEngine| matches!(it.entry.route_and_model(), Ok(Some((name, _))) if &*name == route);
        self.is_engine() && self.vault().is_ok_and(|vault| vault.store.engines.values().any(uses))
    }
}

impl Agent {
    pub async fn edit_store(&self, edit: Edit) -> Result<Vec<String>> {
        if matches!(edit, Edit::AddEngine { .. }) && !self.peek().is_engine() {
            let error = ErrorKind::Unsupported.error(format!("'{}' was not registered with --engine", self.name()));
            return Err(error.hint("register another agent for the engine"));
        }
        self.change_store(move |editor| editor.apply(edit)).await
    }

    /// `change` runs off the daemon's thread, and after any change that is under way. Returns its notes.
    pub async fn change_store(
        &self,
        change: impl FnOnce(Editor) -> Result<Editor> + Send + 'static,
    ) -> Result<Vec<String>> {
        let _one_at_a_time = self.0.editing.lock().await;
        let vault = self.lock().own_vault()?;
        let shared = self.peek().shared.clone();
        shared.ledger.health()?;
        let editor = Editor { shared, store: vault.store.clone(), notes: Vec::new() };
        let Editor { store, notes, .. } = tokio::task::spawn_blocking(|| change(editor)).await.cannot("seal")??;
        {
            let mut this = self.lock();
            if this.retired || this.vault()?.store.revision != store.revision {
                return Err(ErrorKind::Conflict.error(format!("'{}' was removed or reset meanwhile", this.name)));
            }
            let vault = Vault::write(&this.stall(), vault.identity.clone(), store)?;
            this.keep_vault(vault);
        }
        self.settle().await.map(|()| notes)
    }

    pub async fn store_contents(&self, plaintext: bool) -> Result<Contents> {
        let (mut store, shared) = {
            let this = self.peek();
            (if this.has_vault() { this.vault()?.store.clone() } else { Default::default() }, this.shared.clone())
        };
        let mut peers = Vec::new();
        for (alias, peer) in store.peers {
            let standing = self.lock().caller_account(&alias)?.standing();
            peers.push(PeerView { usage: Usage::of(&standing.spent, standing.terms.rates.is_some()), alias, peer });
        }
        if !plaintext {
            store.routes.values_mut().flat_map(|route| route.headers.values_mut()).for_each(engine::redact);
        }
        let view = move |(name, mut engine): (_, SealedEngine)| {
            engine.entry = if plaintext { engine.entry } else { engine.entry.redacted() };
            let mission = engine.entry.mission.as_ref().map(|mission| mission.name.clone());
            EngineView { name, sealed: shared.digests.verify(&engine).is_ok(), mission, engine }
        };
        let engines = tokio::task::spawn_blocking(|| store.engines.into_iter().map(view).collect());
        Ok(Contents {
            engines: engines.await.cannot("read the engines")?,
            peers,
            rules: store.rules,
            routes: store.routes,
        })
    }
}

//! Putting questions to an agent's policy, and recording the answers.

use std::sync::Weak;

use jiff::Timestamp;
use ostler_core::{
    Error, ErrorKind, Name, Result,
    documents::Version,
    event::Audit,
    policy::{self, Action, Decision, OWNER, Query},
    store::Called,
    text::excerpt,
};
use ostler_ledger::Change;
use ostler_meter::Gate;
use tokio::sync::mpsc;

use super::{Agent, Inner, Supervisor};

/// Stands for the route in `ROUTE|MODEL` when the provider is given by its URL.
pub const NO_ROUTE: &str = "direct";

/// The pattern of what the owner set up: that model, or with none any on the route.
pub fn own_model(route: &str, model: &str) -> String {
    format!("{route}|{}", if model.is_empty() { "*" } else { model })
}

/// Holds a lane's calls to the policy of `agent`, as it is at each call.
pub fn gate(agent: Weak<Inner>, caller: Option<Name>, route: String, own: String) -> Gate {
    Box::new(move |model| {
        let agent = Agent(agent.upgrade().ok_or("the agent has been removed")?);
        let this = agent.peek();
        if !this.has_vault() {
            return Ok(());
        }
        let query = Query { caller: caller.clone(), action: Action::Model, resource: format!("{route}|{model}") };
        match this.judge(&query, Some(&own)).allows() {
            true => Ok(()),
            false => Err(format!("policy does not allow the model '{}'", excerpt(&query.resource))),
        }
    })
}

impl Supervisor {
    /// For the lanes of an ACP agent or its guest.
    pub(super) fn model_gate(&self) -> Result<Option<Gate>> {
        let original = self.guest.as_ref().map_or(&self.this, |guest| &guest.original).clone();
        let (route, model) = self.model_of(None)?;
        let own = own_model(&route, &model);
        // The owner's own process may use any model that no rule denies, since agents choose some for themselves.
        let own = if self.account.caller().is_some() { own } else { own_model(&route, "") };
        Ok(self.speaks_acp().then(|| gate(original, self.account.caller().cloned(), route, own)))
    }

    /// A store that cannot be opened denies everything.
    pub(super) fn decide(&self, query: &Query, own_model: Option<&str>) -> Decision {
        self.vault()
            .map_or_else(|error| Decision::deny(error.message), |it| policy::decide(&it.store.rules, query, own_model))
    }

    /// Decides, and records the decision.
    pub(super) fn judge(&self, query: &Query, own_model: Option<&str>) -> Decision {
        let decision = self.decide(query, own_model);
        self.audit_query(query, decision.clone());
        decision
    }

    pub(super) fn audit_query(&self, query: &Query, decision: Decision) {
        let resource = self.mask(&excerpt(&query.resource));
        self.audit(query.caller.as_deref().unwrap_or(OWNER), Some((query.action, resource)), decision);
    }

    pub(super) fn audit(&self, caller: &str, about: Option<(Action, String)>, decision: Decision) {
        let ((action, resource), instance) = (about.unzip(), self.name.clone());
        let (caller, at) = (caller.into(), Timestamp::now());
        let audit = Audit { schema_version: Version, instance, caller, action, resource, decision, at };
        self.shared.ledger.push([Change::Audit(self.account.id, audit.into())]);
    }

    pub fn explain(&mut self, mut query: Query) -> Result<Decision> {
        let vault = self.own_vault()?;
        if query.caller.as_ref().is_some_and(|alias| !vault.store.peers.contains_key(alias)) {
            return Ok(Decision::deny("no peer has that alias"));
        }
        let engines = vault.store.engines.values().map(|engine| self.model_of(Some(&engine.entry)));
        let mut own: Vec<_> = engines.collect::<Result<_>>()?;
        own.extend((!self.is_engine()).then(|| self.model_of(None)).transpose()?);
        if let Some((route, _)) = own.first().filter(|_| query.action == Action::Model && !query.resource.contains('|'))
        {
            query.resource = format!("{route}|{}", query.resource);
        }
        let decisions = own.iter().map(|(route, model)| self.decide(&query, Some(&own_model(route, model))));
        Ok(decisions.max_by_key(Decision::allows).unwrap_or_else(|| self.decide(&query, None)))
    }
}

impl Agent {
    /// Takes a turn on a peer, as this agent. The reply goes to `text`.
    pub async fn call(
        &self,
        alias: Name,
        message: &str,
        session: Option<&str>,
        engine: Option<&str>,
        text: mpsc::Sender<String>,
    ) -> Result<Called> {
        let (name, vault) = (self.name(), self.lock().own_vault()?);
        let pair = format!("run `ostler peer add {name} {alias} --cert FILE --url URL`");
        let known = vault.store.peers.get(&alias);
        let known =
            known.ok_or_else(|| ErrorKind::NotFound.error(format!("there is no peer '{alias}'")).hint(&pair))?;
        let url =
            known.url.clone().ok_or_else(|| Error::failed(format!("the peer '{alias}' has no URL")).hint(&pair))?;
        let query = Query { caller: None, action: Action::Call, resource: alias.to_string() };
        let decision = self.peek().judge(&query, None);
        if !decision.allows() {
            let error = Error::failed(format!("policy does not allow '{name}' to call '{alias}': {}", decision.reason));
            return Err(error.hint(format!("`ostler policy allow {name} --caller {alias} call` allows it")));
        }
        let peer = ostler_door::Peer { url, pin: known.fingerprint.parse()? };
        ostler_door::call(&vault.identity, name, &peer, message, session, engine, text).await
    }
}

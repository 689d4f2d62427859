//! Opening an agent's door, and deciding who is let in to what.

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use ostler_core::{
    Context, Error, Name, Result,
    engine::DEFAULT_ENGINE,
    policy::{Action, Decision, Query},
    turn::Ask,
};
use ostler_door::{Admitted, ApiRoute, Pin, Refusal, RefusalKind};
use tokio::time::Instant;

use super::{doorman::Doorman, sessions::new_session};
use crate::{
    agent::{Supervisor, Task},
    secrets::Resolver,
};

pub(super) const MINUTE: Duration = Duration::from_secs(60);

pub(super) fn unavailable() -> Refusal {
    RefusalKind::Unavailable.refusal("the agent is not taking requests now")
}

/// A caller's sessions, tasks and home go with its key, not with its alias.
pub(super) fn seat_key(pin: &Pin) -> String {
    pin.to_string().trim_start_matches("sha256//").trim_end_matches('=').replace('/', "_").replace('+', "-")
}

impl Supervisor {
    /// The door's port, if the agent is to have one.
    pub(in crate::agent) fn bind_door(&mut self, address: Option<SocketAddr>) -> Result<Option<TcpListener>> {
        let Some(address) = address.filter(|_| self.guest.is_none()) else { return Ok(None) };
        if !self.is_engine() && !self.speaks_acp() {
            let error = Error::failed(format!("'{}' cannot be served: it is no engine or ACP agent", self.name));
            return Err(error.hint("unset serve.listen"));
        }
        self.own_vault()?;
        let listener = ostler_process::socket::listen_tcp(address).cannot(format!("listen on {address}"));
        listener.map(Some).map_err(|error| error.hint(self.set_hint("serve.listen", "ADDRESS")))
    }

    pub(in crate::agent) fn open_door(&mut self, listener: TcpListener) -> Result<()> {
        let address = listener.local_addr().cannot("open the door")?;
        let listener = tokio::net::TcpListener::from_std(listener).cannot("open the door")?;
        let doorman = Arc::new(Doorman::new(self.this.clone(), self.hosting.store_changed.subscribe()));
        let serving = ostler_door::serve(listener, &self.vault()?.identity, &self.name, doorman)?;
        self.hosting.door = Some((address, Task::new(self.hosting.leaving.spawn(serving))));
        self.status.door = Some(address);
        self.note(&format!("engine: serving at https://{address}/"));
        Ok(())
    }

    /// After a restart of the daemon. If the port has been taken meanwhile, the agent runs on without its door.
    pub(in crate::agent) fn reopen_door(&mut self) {
        let opened = self.bind_door(self.status.door).and_then(|it| it.map_or(Ok(()), |it| self.open_door(it)));
        self.hosting.trouble =
            opened.err().map(|error| format!("it is not serving until it is restarted: {}", error.message));
    }

    pub(in crate::agent) fn door_notes(&self) -> Vec<String> {
        let has_workdir = self.vault().is_ok_and(|it| it.store.engines.values().any(|it| it.entry.workdir.is_some()));
        let is_shared = has_workdir || self.config.get("workdir").is_some();
        let shared =
            is_shared.then(|| "all callers share its workdir; without one, each has a folder of its own".into());
        self.hosting
            .address()
            .map(|address| format!("serving at https://{address}/"))
            .into_iter()
            .chain(shared)
            .collect()
    }

    pub(super) fn alias(&self, pin: &Pin) -> Result<Name, Decision> {
        let (vault, pin) = (self.vault().map_err(|error| Decision::deny(error.message))?, pin.to_string());
        let paired = vault.store.peers.iter().find(|(_, peer)| peer.fingerprint == pin);
        paired.map(|(alias, _)| alias.clone()).ok_or_else(|| Decision::deny("the key is not paired"))
    }

    /// Asks the policy, and then `more`. One decision is recorded for the two.
    pub(super) fn let_in<T>(
        &mut self,
        pin: &Pin,
        (action, resource): (Action, &str),
        audit: bool,
        more: impl FnOnce(&mut Self, &Name) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let forbidden = || RefusalKind::Forbidden.refusal("policy does not allow this");
        let alias = self.alias(pin).map_err(|_| forbidden())?;
        let query = Query { caller: Some(alias.clone()), action, resource: resource.into() };
        let mut decision = self.decide(&query, None);
        let answer = match decision.allows() {
            true => more(self, &alias).inspect_err(|refusal| decision = Decision::deny(&refusal.message)),
            false => Err(forbidden()),
        };
        if audit {
            self.audit_query(&query, decision);
        }
        answer
    }

    fn failed_at_door(&mut self, error: Error) -> Refusal {
        self.note(&format!("engine: a caller was turned away: {error}"));
        unavailable()
    }

    /// Counts one request against the caller's rate, if the agent is taking any.
    fn count_request(&mut self, alias: &Name) -> Result<(), Refusal> {
        self.check_open().and(self.shared.ledger.health()).map_err(|_| unavailable())?;
        let rate = self.vault().ok().and_then(|vault| vault.store.peers.get(alias)?.rate);
        let Some(rate) = rate else { return Ok(()) };
        let recent = &mut self.caller(alias).map_err(|_| unavailable())?.recent;
        while recent.pop_front_if(|at| at.elapsed() >= MINUTE).is_some() {}
        if let Some(oldest) = recent.iter().rev().nth(rate.get() as usize - 1) {
            let too_many = RefusalKind::TooMany { retry_after: MINUTE.saturating_sub(oldest.elapsed()) };
            return Err(too_many.refusal(format!("the rate limit is {rate} requests a minute")));
        }
        recent.push_back(Instant::now());
        Ok(())
    }

    pub(super) fn admit(
        &mut self,
        pin: &Pin,
        engine: Option<&str>,
        session: Option<&str>,
        message: &str,
    ) -> Result<Admitted, Refusal> {
        let known = session.map(|id| self.load_session(&seat_key(pin), id)).transpose();
        let known = known.map_err(|error| self.failed_at_door(error))?.flatten();
        let sessions_engine = known.as_ref().and_then(|session| session.engine.as_deref());
        let chosen = engine.or(sessions_engine).unwrap_or(DEFAULT_ENGINE);
        self.let_in(pin, (Action::Ask, chosen), true, |this, alias| {
            let invalid = |why: &str| RefusalKind::Invalid.refusal(why);
            if session.is_some() && known.is_none() {
                return Err(RefusalKind::UnknownSession.refusal("there is no such session; leave it out to begin one"));
            } else if sessions_engine.is_some_and(|its| its != chosen) {
                return Err(invalid("the session is with another engine"));
            }
            let engine = this.choices().into_iter().find(|name| &**name == chosen);
            let engine = engine.ok_or_else(|| invalid("there is no such engine; the agent card lists them"))?;
            Ask::check_message(message).map_err(|error| invalid(&error.message))?;
            if this.caller_account(alias).map_err(|it| this.failed_at_door(it))?.standing().barred_by().is_some() {
                return Err(RefusalKind::Budget.refusal("a budget is used up"));
            }
            this.count_request(alias)?;
            let begin = || {
                new_session(Some(engine))
                    .and_then(|new| this.save_session(&seat_key(pin), &new.id, &new).map(|()| new.id))
            };
            let session = session.map_or_else(begin, |id| Ok(id.into())).map_err(|error| this.failed_at_door(error))?;
            Ok(Admitted { session, engine: this.is_engine().then(|| chosen.into()) })
        })
    }

    /// An ACP agent counts as one engine.
    pub(super) fn choices(&self) -> Vec<Name> {
        match self.is_engine() {
            true => self.vault().map(|vault| vault.store.engines.keys().cloned().collect()).unwrap_or_default(),
            false => DEFAULT_ENGINE.parse().into_iter().collect(),
        }
    }

    pub(super) fn admit_to_route(&mut self, pin: &Pin, route: &str) -> Result<ApiRoute, Refusal> {
        self.let_in(pin, (Action::Api, route), true, |this, alias| {
            this.count_request(alias)?;
            let found = this.api_route(route).map_err(|error| this.failed_at_door(error))?;
            found.ok_or_else(|| RefusalKind::Invalid.refusal("there is no such route"))
        })
    }

    fn api_route(&mut self, name: &str) -> Result<Option<ApiRoute>> {
        let (vault, env) = (self.vault()?, self.run.as_ref().map(|run| run.plan.inherited.clone()).unwrap_or_default());
        let Some((_, route)) = vault.store.routes.iter().find(|(known, _)| &***known == name) else { return Ok(None) };
        let mut secrets = Resolver::new(&env, &self.shared.state.secrets());
        let header = |(name, value): (&String, &String)| {
            let (start, last) = ostler_core::store::ApiRoute::split_value(value);
            Ok((name.clone(), format!("{start}{}", secrets.resolve(name, last)?.trim())))
        };
        let headers = route.headers.iter().map(header).collect::<Result<_>>()?;
        Ok(Some(ApiRoute { upstream: route.upstream.clone(), methods: route.methods.clone(), headers }))
    }
}

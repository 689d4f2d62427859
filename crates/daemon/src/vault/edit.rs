//! The rules for changing a store.

use std::{collections::BTreeMap, sync::Arc};

use ostler_core::{
    Context, Error, ErrorKind, Name, Result,
    config::values,
    engine::Entry,
    policy::{Action, LONGEST_ALIAS, OWNER, Rule},
    store::{ApiRoute, Edit, Peer, SealedEngine, Store, Whereabouts},
};
use ostler_door::Pin;

use super::sealing::{Sealing, check_unmasked, warnings};
use crate::shared::Shared;

/// Of each of engines, peers, rules and API routes.
const MOST: usize = 10_000;
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// A copy of a store that is being changed.
pub struct Editor {
    pub shared: Arc<Shared>,
    pub store: Store,
    pub notes: Vec<String>,
}

fn find<'a, T>(all: &'a mut BTreeMap<Name, T>, what: &str, name: &Name) -> Result<&'a mut T> {
    all.get_mut(name).ok_or_else(|| ErrorKind::NotFound.error(format!("there is no {what} named '{name}'")))
}

fn remove<T>(all: &mut BTreeMap<Name, T>, what: &str, name: &Name) -> Result<()> {
    find(all, what, name)?;
    all.remove(name);
    Ok(())
}

impl Editor {
    /// Blocks.
    pub fn apply(mut self, edit: Edit) -> Result<Self> {
        let store = &mut self.store;
        match edit {
            Edit::AddEngine { engine, entry, at } => self.seal(engine, *entry, &at)?,
            Edit::SetEngine { engine, field, value, at } => {
                let before = find(&mut store.engines, "engine", &engine)?.clone();
                self.seal(engine.clone(), before.entry.with(&field, value.as_deref())?, &at)?;
                let after = &self.store.engines[&engine].digests;
                let changed = before.digests.iter().filter(|(path, was)| after.get(*path).is_some_and(|is| is != *was));
                self.notes
                    .extend(changed.map(|(path, _)| format!("{} had changed, and is sealed anew", path.display())));
            }
            Edit::SealEngine { engine, at } => {
                let entry = find(&mut store.engines, "engine", &engine)?.entry.clone();
                self.seal(engine, entry, &at)?;
            }
            Edit::RemoveEngine(engine) => remove(&mut store.engines, "engine", &engine)?,
            Edit::AddPeer { alias, fingerprint, url } => self.add_peer(alias, fingerprint.parse()?, url)?,
            Edit::LimitPeer { alias, clear, limits, rate } => {
                let peer = find(&mut store.peers, "peer", &alias)?;
                peer.limits.retain(|old| !clear && limits.iter().all(|new| new.key() != old.key()));
                peer.limits.extend(limits);
                peer.rate = rate.or(peer.rate.filter(|_| !clear));
            }
            Edit::RemovePeer(alias) => {
                remove(&mut store.peers, "peer", &alias)?;
                // Whoever is given the alias next must not come into its rights.
                store.rules.retain(|rule| rule.caller != *alias);
            }
            Edit::AddRule(rule) => self.add_rule(rule)?,
            Edit::RemoveRules(rules) if !store.rules.iter().any(|rule| rules.contains(rule)) => {
                return Err(ErrorKind::NotFound.error("there is no such rule").hint("`ostler policy list` shows them"));
            }
            Edit::RemoveRules(rules) => store.rules.retain(|rule| !rules.contains(rule)),
            Edit::AddRoute(name, route) => drop(store.routes.insert(name, checked(route)?)),
            Edit::RemoveRoute(name) => remove(&mut store.routes, "API route", &name)?,
        }
        let Store { engines, peers, rules, routes, .. } = &self.store;
        if [engines.len(), peers.len(), rules.len(), routes.len()].iter().any(|&count| count > MOST) {
            return Err(Error::failed(format!(
                "an agent may have {MOST} each of engines, peers, rules and API routes"
            )));
        }
        Ok(self)
    }

    fn seal(&mut self, name: Name, entry: Entry, at: &Whereabouts) -> Result<()> {
        let engine = Sealing { shared: &self.shared, at }.seal(entry)?;
        self.add_engine(name, engine)
    }

    pub fn add_engine(&mut self, name: Name, engine: SealedEngine) -> Result<()> {
        let entry = &engine.entry;
        self.notes.extend(warnings(entry));
        if let Some((route, _)) = entry.route_and_model()?.filter(|(it, _)| !self.shared.routes().contains_key(it)) {
            self.notes.push(format!("it can take no turn until there is a route '{route}'; see `ostler route add`"));
        }
        if let Some(SealedEngine { entry: old, .. }) = self.store.engines.get(&name) {
            let guards = [
                ("wrapper", old.wrapper.is_some() && entry.wrapper.is_none()),
                ("mission", old.mission.is_some() && entry.mission.is_none()),
            ];
            let lost = guards.into_iter().filter(|(_, is_lost)| *is_lost);
            self.notes.extend(lost.map(|(guard, _)| format!("the engine '{name}' no longer has a {guard}")));
        }
        self.store.engines.insert(name, engine);
        Ok(())
    }

    fn add_peer(&mut self, alias: Name, pin: Pin, url: Option<String>) -> Result<()> {
        if &*alias == OWNER || alias.len() > LONGEST_ALIAS {
            return Err(
                ErrorKind::Usage.error(format!("an alias is up to {LONGEST_ALIAS} characters, and not '{OWNER}'"))
            );
        }
        if url
            .as_deref()
            .map(values::base_url)
            .transpose()
            .cannot("use that URL")?
            .is_some_and(|it| it.scheme_str() != Some("https"))
        {
            return Err(ErrorKind::Usage.error("a peer's URL starts with https://"));
        }
        let (fingerprint, peers) = (pin.to_string(), &mut self.store.peers);
        if let Some((other, _)) =
            peers.iter().find(|(name, peer)| (**name == alias) != (peer.fingerprint == fingerprint))
        {
            let problem = if *other == alias { "is paired with another key" } else { "has that key already" };
            return Err(ErrorKind::Conflict.error(format!("the peer '{other}' {problem}")).hint("remove it first"));
        }
        let peer = peers.entry(alias).or_insert(Peer { fingerprint, url: None, limits: Vec::new(), rate: None });
        peer.url = url.or(peer.url.take());
        Ok(())
    }

    fn add_rule(&mut self, rule: Rule) -> Result<()> {
        rule.check()?;
        let is_known = |name: &str| name == OWNER || self.store.peers.keys().any(|alias| &**alias == name);
        if !rule.caller.contains('*') && !is_known(&rule.caller) {
            self.notes.push(format!("no peer is named '{}' yet; `ostler peer add` pairs one", rule.caller));
        } else if rule.caller == OWNER && matches!(rule.action, Action::Ask | Action::Api) {
            return Err(ErrorKind::Usage.error(format!("rules for {} apply to peers, not to the owner", rule.action)));
        }
        if !self.store.rules.contains(&rule) {
            self.store.rules.push(rule);
        }
        Ok(())
    }
}

fn checked(mut route: ApiRoute) -> Result<ApiRoute> {
    values::base_url(&route.upstream).cannot("use that upstream")?;
    check_unmasked(route.headers.iter())?;
    for method in &mut route.methods {
        *method = method.trim().to_uppercase();
        if !METHODS.contains(&&**method) {
            return Err(ErrorKind::Usage.error(ostler_core::text::not_one_of(method, &METHODS)));
        }
    }
    // What was given may be a secret, so it is not repeated.
    let is_valid = |(name, value): (&String, &String)| {
        http::HeaderName::try_from(name).is_ok() && http::HeaderValue::try_from(value).is_ok()
    };
    let is_valid = route.headers.iter().all(is_valid);
    is_valid.then_some(route).ok_or_else(|| ErrorKind::Usage.error("a header is written `Name: value`, on one line"))
}

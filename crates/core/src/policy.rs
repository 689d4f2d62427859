//! Who may do what with an agent. Nothing is allowed without a rule, and a denial outweighs any allowance.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ErrorKind, Name, Result, text::excerpt, words};

/// The caller who asks on the command line. No peer may have this alias.
pub const OWNER: &str = "owner";
pub const LONGEST_ALIAS: usize = 48;
const LONGEST_PATTERN: usize = 400;

words! {
    pub enum Effect {
        Allow = "allow",
        Deny = "deny",
    }
}

words! {
    /// The resource of each: an engine, an API route, `ROUTE|MODEL`, and a peer.
    pub enum Action {
        Ask = "ask",
        Api = "api",
        Model = "model",
        Call = "call",
    }
}

/// `caller` and `resource` are patterns, in which `*` matches any text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    pub effect: Effect,
    pub caller: String,
    pub action: Action,
    pub resource: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    /// `None` is the owner.
    pub caller: Option<Name>,
    pub action: Action,
    pub resource: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    pub decision: Effect,
    pub reason: String,
}

impl Decision {
    pub fn allow(reason: impl ToString) -> Self {
        Self { decision: Effect::Allow, reason: reason.to_string() }
    }

    pub fn deny(reason: impl ToString) -> Self {
        Self { decision: Effect::Deny, reason: reason.to_string() }
    }

    pub fn allows(&self) -> bool {
        self.decision == Effect::Allow
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    wildmatch::WildMatchPattern::<'*', '\0'>::new(pattern).matches(text)
}

/// A pattern that names no route is for that model on any route.
fn matches_model(pattern: &str, model: &str) -> bool {
    let bare = model.split_once('|').filter(|_| !pattern.contains('|'));
    // Providers differ on whether case counts, and a denial must hold either way.
    matches(&pattern.to_lowercase(), &bare.map_or(model, |(_, model)| model).to_lowercase())
}

impl Rule {
    pub fn check(&self) -> Result<()> {
        let is_bad = |text: &&String| !(1..=LONGEST_PATTERN).contains(&text.len()) || text.contains(char::is_control);
        if let Some(bad) = [&self.caller, &self.resource].into_iter().find(is_bad) {
            let problem = format!("'{}' is not 1 to {LONGEST_PATTERN} bytes on one line", excerpt(bad));
            return Err(ErrorKind::Usage.error(problem));
        }
        // A denial that can match no name would be no guard.
        let names = [Some(&self.caller), (self.action != Action::Model).then_some(&self.resource)];
        names.into_iter().flatten().try_for_each(|pattern| pattern.replace('*', "a").parse::<Name>().map(drop))
    }

    fn applies(&self, query: &Query) -> bool {
        // The other party to an outgoing call is the peer, so a rule may name either.
        let by_peer = query.action == Action::Call && matches(&self.caller, &query.resource);
        let same_resource = if query.action == Action::Model { matches_model } else { matches };
        self.action == query.action
            && (by_peer || matches(&self.caller, query.caller.as_deref().unwrap_or(OWNER)))
            && same_resource(&self.resource, &query.resource)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} --caller {} {} {}", self.effect, self.caller, self.action, self.resource)
    }
}

/// `own_model` is the pattern of the model that the owner set up for the agent, which needs no rule.
pub fn decide(rules: &[Rule], query: &Query, own_model: Option<&str>) -> Decision {
    if query.action == Action::Ask && query.caller.is_none() {
        return Decision::allow("the owner may always ask");
    }
    let applying = rules.iter().enumerate().filter(|(_, rule)| rule.applies(query));
    match applying.min_by_key(|(_, rule)| rule.effect == Effect::Allow) {
        Some((index, rule)) => Decision { decision: rule.effect, reason: format!("rule {}: {rule}", index + 1) },
        None if query.action == Action::Model && own_model.is_some_and(|own| matches_model(own, &query.resource)) => {
            Decision::allow("it is the agent's own model")
        }
        None => Decision::deny("no rule allows it"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rule(effect: Effect, caller: &str, resource: &str) -> Rule {
        Rule { effect, caller: caller.into(), action: Action::Model, resource: resource.into() }
    }

    fn query(resource: &str) -> Query {
        Query { caller: "ab".parse().ok(), action: Action::Model, resource: resource.into() }
    }

    #[test]
    fn a_star_crosses_slashes_and_a_bare_model_is_on_any_route() {
        for pattern in ["*", "r|*", "vendor/*", "r|VENDOR/m?"] {
            assert!(decide(&[rule(Effect::Allow, "*", pattern)], &query("r|vendor/m?"), None).allows(), "{pattern}");
        }
        assert!(!decide(&[rule(Effect::Allow, "*", "r|vendor/m?")], &query("r|vendor/m1"), None).allows());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn any_denial_wins_in_any_order(rules in prop::collection::vec((any::<bool>(), "[ab*]{1,2}", "[ab*]{1,2}"), 0..6)) {
            let effect = |allow| if allow { Effect::Allow } else { Effect::Deny };
            let rules: Vec<_> = rules.iter().map(|(allow, caller, model)| rule(effect(*allow), caller, model)).collect();
            let fits = |pattern: &str| ["*", "**", "a*", "*b", "ab"].contains(&pattern);
            let has = |effect| rules.iter().any(|it| it.effect == effect && fits(&it.caller) && fits(&it.resource));
            prop_assert_eq!(decide(&rules, &query("r|ab"), None).allows(), has(Effect::Allow) && !has(Effect::Deny));
            prop_assert_eq!(decide(&rules, &query("r|ab"), Some("r|*")).allows(), !has(Effect::Deny));
        }
    }
}

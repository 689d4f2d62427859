use ostler::{Client, ErrorKind, Name, Result};
use ostler_core::{
    engine::DEFAULT_ENGINE,
    policy::{Action, Decision, Effect, OWNER, Query, Rule},
    store::{Edit, Request},
};

use super::{Listing, ask, change, read};
use crate::cli::output;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Allow something. Without a rule, everything is denied
    Allow(Case),
    /// Deny something, whatever other rules allow
    Deny(Case),
    /// List the rules
    List(Listing),
    /// Remove the rule that was made with these same words, or with this number in the list
    Remove {
        /// The agent
        name: Name,
        /// The rule's caller
        #[arg(long, value_name = "ALIAS")]
        caller: Option<String>,
        /// The rule's action, or its number
        #[arg(value_name = "ACTION|NUMBER")]
        action: String,
        /// The rule's resource
        resource: Option<String>,
    },
    /// Say whether something would be allowed, and by which rule
    Explain {
        #[command(flatten)]
        case: Case,
        /// Print a JSON document
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub struct Case {
    /// The agent
    name: Name,
    /// A peer's alias, or owner. In a rule, * matches any text
    #[arg(long, value_name = "ALIAS")]
    caller: String,
    /// ask, api, model or call
    action: Action,
    /// The engine, the API route, ROUTE|MODEL or MODEL, or the peer to call. In a rule, the default is *
    resource: Option<String>,
}

fn rule(effect: Effect, caller: &str, action: Action, resource: Option<&str>) -> Rule {
    Rule { effect, caller: caller.into(), action, resource: resource.unwrap_or("*").into() }
}

fn add(client: &Client, effect: Effect, Case { name, caller, action, resource }: Case) -> Result<()> {
    let rule = rule(effect, &caller, action, resource.as_deref());
    change(client, &name, Edit::AddRule(rule.clone()), format!("Added to {name}: {rule}"))
}

fn query(Case { caller, action, resource, .. }: &Case) -> Result<Query> {
    let peer = (caller != OWNER).then(|| caller.parse::<Name>()).transpose()?;
    let (caller, resource) = match (action, resource.clone()) {
        // Only the owner makes calls, so there the caller stands for the peer.
        (Action::Call, resource) => (None, resource.or(peer.map(|peer| peer.to_string()))),
        (Action::Ask, resource) => (peer, resource.or(Some(DEFAULT_ENGINE.into()))),
        (_, resource) => (peer, resource),
    };
    let resource = resource.ok_or_else(|| ErrorKind::Usage.error(format!("name the resource after '{action}'")))?;
    Ok(Query { caller, action: *action, resource })
}

pub fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Allow(case) => add(client, Effect::Allow, case)?,
        Command::Deny(case) => add(client, Effect::Deny, case)?,
        Command::List(listing) => {
            let mut numbers = 1..;
            let row = |Rule { effect, caller, action, resource }| {
                [numbers.next().unwrap_or(0).to_string(), effect.to_string(), caller, action.to_string(), resource]
            };
            let (rules, headings) =
                (read(client, &listing.name)?.rules, [">#", "EFFECT", "CALLER", "ACTION", "RESOURCE"]);
            listing.print(("rules", rules), "everything is denied until `ostler policy allow`", headings, row);
        }
        Command::Remove { name, caller, action, resource } => {
            let rules = match (action.parse::<usize>(), caller) {
                (Ok(number), None) => {
                    read(client, &name)?.rules.get(number.wrapping_sub(1)).cloned().into_iter().collect()
                }
                (_, Some(caller)) => {
                    let action = action.parse().map_err(|why| ErrorKind::Usage.error(why))?;
                    [Effect::Allow, Effect::Deny]
                        .map(|effect| rule(effect, &caller, action, resource.as_deref()))
                        .into()
                }
                (Err(_), None) => return Err(ErrorKind::Usage.error("give the rule's --caller, or its number")),
            };
            change(client, &name, Edit::RemoveRules(rules), format!("Removed the rule from {name}"))?;
        }
        Command::Explain { case, json } => {
            let Decision { decision, reason } = ask(client, &case.name, Request::Explain(query(&case)?))?;
            if json {
                output::json(&serde_json::json!({ "schema_version": 1, "decision": decision, "reason": reason }));
            } else {
                say!("{decision}: {reason}");
            }
        }
    }
    Ok(())
}

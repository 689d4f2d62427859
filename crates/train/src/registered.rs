//! The registered agents that a run uses, and the limits that they bring to it.

use ostler_core::{Result, pool::PoolName, text::not_one_of};
use ostler_harness::Problems;

use crate::{
    Agent, Host,
    config::{Config, Who},
};

/// The actor and the learner, where they are registered agents.
pub fn agents(config: &Config, host: &dyn Host, problems: &mut Problems) -> Result<[Option<Agent>; 2]> {
    let budget = config.trainer.budget;
    let mut find = |who: Option<&Who>, built_in: &[&str]| -> Result<_> {
        let Some(Who::Agent(name, node)) = who else { return Ok(None) };
        let agent = host.agent(name)?;
        let why = match &agent {
            None => Some(format!(
                "{}, and no agent has that name; register one with `ostler agent register`, or write [{name}] for a command",
                not_one_of(name, built_in)
            )),
            Some(Agent { has_budget: true, .. }) if budget.usd.is_none() && budget.tokens.is_none() => Some(format!(
                "'{name}' has a budget, but training is billed to its own run; set trainer.budget.usd or trainer.budget.tokens"
            )),
            Some(_) => None,
        };
        problems.0.extend(why.map(|why| node.problem(why)));
        Ok(agent)
    };
    Ok([find(Some(&config.actor.who), &["chat"])?, find(config.learner.who.as_ref(), &["reflect", "record-only"])?])
}

/// A run has one payer, and so at most one pool.
pub fn pool(config: &Config, agents: [&Option<Agent>; 2], problems: &mut Problems) -> Option<PoolName> {
    let [actor, learner] = agents.map(|agent| agent.as_ref()?.pool);
    if let Some((actor, learner)) = actor.zip(learner).filter(|(actor, learner)| actor != learner) {
        let why = format!("is in the pool '{learner}' and the acting agent in '{actor}', but a run is billed to one");
        problems.add(config.problem("evolver.name", format!("{why}; give both the same budget.pool")));
    }
    actor.or(learner)
}

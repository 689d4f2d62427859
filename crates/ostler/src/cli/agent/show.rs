//! `list`, `show` and `usage`.

use ostler::{
    Client, Name, Result,
    api::{Detail, Request},
    documents::{Fleet, FleetTotals, Instance, Version},
};
use ostler_core::{
    budget::Limit,
    money::Micros,
    pool::PoolBudget,
    text::grouped,
    watch::{Gauge, Trend},
};
use serde::Serialize;

use super::Which;
use crate::cli::output;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List agents, with their state, spend and nearest limit
    List {
        /// Only these agents
        #[arg(value_name = "NAME")]
        names: Vec<Name>,
        /// Every agent (the default)
        #[arg(long, conflicts_with = "names")]
        all: bool,
        /// Print a JSON document
        #[arg(long)]
        json: bool,
    },
    /// Show agents in full
    Show {
        #[command(flatten)]
        which: Which,
        /// Print a JSON document; for several agents, that of `list`
        #[arg(long)]
        json: bool,
    },
    /// Show the tokens and dollars of one agent, or of all
    Usage {
        /// The agent
        name: Option<Name>,
        /// Print a JSON document
        #[arg(long)]
        json: bool,
    },
}

#[derive(Serialize)]
struct Document<Instance, Usage, Totals> {
    schema_version: Version<2>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instance: Option<Instance>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    totals: Option<Totals>,
}

fn print_json(instance: Option<impl Serialize>, usage: Option<&ostler::documents::Usage>, totals: Option<FleetTotals>) {
    output::json(&Document { schema_version: Version, instance, usage, totals });
}

pub fn run(client: &Client, command: Command) -> Result<()> {
    let detail = |name: &Name| client.call::<Detail>(&Request::Show { name: name.clone() });
    let fleet = |names: &[Name]| match names {
        [] => client.call::<Fleet>(&Request::List),
        names => names.iter().map(|name| Ok(detail(name)?.instance)).collect::<Result<_>>().map(Fleet::of),
    };
    match command {
        Command::Show { which, json: true } if which.names.len() == 1 => {
            print_json(Some(detail(&which.names[0])?.instance), None, None);
        }
        Command::List { names, json: true, .. } | Command::Show { which: Which { names, .. }, json: true } => {
            output::json(&fleet(&names)?);
        }
        Command::List { names, .. } => list(&fleet(&names)?),
        Command::Show { which, .. } => {
            let names =
                if which.all { fleet(&[])?.instances.into_iter().map(|it| it.name).collect() } else { which.names };
            for (index, detail) in names.iter().map(detail).collect::<Result<Vec<_>>>()?.iter().enumerate() {
                if index > 0 {
                    say!("");
                }
                show(detail);
            }
        }
        Command::Usage { name: Some(name), json: true } => {
            print_json(Some(&name), Some(&detail(&name)?.instance.usage), None)
        }
        Command::Usage { name: Some(name), .. } => usage(&detail(&name)?.instance),
        Command::Usage { name: None, json: true } => print_json(None::<()>, None, Some(fleet(&[])?.totals)),
        Command::Usage { name: None, .. } => say!("{}", fleet_total(&fleet(&[])?.totals)),
    }
    Ok(())
}

pub fn capabilities(detail: &Detail) -> [(&'static str, String); 3] {
    [
        ("Pause", detail.pause.to_string()),
        ("Interaction", detail.interaction.to_string()),
        ("Metering", detail.instance.metering_source.to_string()),
    ]
}

/// A dash where nothing could be metered: zero would be a claim.
fn count(agent: &Instance, tokens: u64) -> String {
    if agent.usage_gap.is_some() { "—".into() } else { grouped(tokens) }
}

pub fn state(agent: &Instance) -> String {
    let state = if agent.restart_at.is_some() { "restarting".into() } else { agent.state.to_string() };
    state + &Some(agent.restart_count).filter(|&count| count > 0).map(|count| format!(" ↻{count}")).unwrap_or_default()
}

pub fn cost(agent: &Instance, dollars: Option<Micros>) -> String {
    match (dollars.filter(|_| agent.usage_gap.is_none()), agent.usage.unpriced_tokens) {
        (None, None) => "—".into(),
        (dollars, unpriced) => output::cost(dollars, unpriced.is_some()),
    }
}

fn limits(agent: &Instance) -> Vec<(Limit, u64)> {
    agent.budget.iter().flat_map(|budget| budget.limits()).collect()
}

fn nearest_limit(agent: &Instance) -> String {
    let otherwise = agent.pool.map_or("none".into(), |pool| format!("pool {pool}"));
    Gauge::all(agent, Trend::default()).into_iter().next().map_or(otherwise, |nearest| nearest.summary)
}

fn fleet_total(totals: &FleetTotals) -> String {
    let cached = Some(totals.total_cached_tokens).filter(|&it| it > 0).map(|it| format!(" / cached {}", grouped(it)));
    let partial = if totals.dollars_partial { ", some tokens unpriced" } else { "" };
    format!(
        "Fleet total: in {} / out {}{} · {}",
        grouped(totals.total_input_tokens),
        grouped(totals.total_output_tokens),
        cached.unwrap_or_default(),
        totals.total_dollars.map_or("no price".into(), |dollars| format!("{dollars} (estimated{partial})")),
    )
}

fn list(fleet: &Fleet) {
    if fleet.instances.is_empty() {
        return output::note("no agents; `ostler agent register` adds one, and `ostler demo` shows one at work");
    }
    let row = |agent: &Instance| {
        let tokens = agent.usage.cumulative_input_tokens.saturating_add(agent.usage.cumulative_output_tokens);
        [
            agent.name.to_string(),
            agent.kind.to_string(),
            state(agent),
            count(agent, tokens),
            cost(agent, agent.usage.cumulative_dollars),
            nearest_limit(agent),
        ]
    };
    let table = output::table(["NAME", "KIND", "STATE", ">TOKENS", ">COST", "BUDGET"], fleet.instances.iter().map(row));
    let total = fleet_total(&fleet.totals);
    let fits = total.chars().count() <= output::width().into();
    say!("{table}\n{}", if fits { total } else { total.replace(" · ", "\n             ") });
    let troubled = fleet.instances.iter().filter(|agent| !agent.warnings.is_empty() || agent.failed_cause.is_some());
    let troubled: Vec<&str> = troubled.map(|agent| &*agent.name).take(5).collect();
    if !troubled.is_empty() {
        output::note(format_args!("there is more to know in `ostler agent show {}`", troubled.join(" ")));
    }
}

fn show(detail: &Detail) {
    let agent = &detail.instance;
    let (usage, pid) = (&agent.usage, agent.pid.map(|pid| format!(" (pid {pid})")));
    let mut fields = vec![
        ("Name", agent.name.to_string()),
        ("Kind", agent.kind.to_string()),
        ("State", format!("{}{}", agent.state, pid.unwrap_or_default())),
    ];
    fields.extend(agent.failed_cause.clone().map(|cause| ("Cause", cause)));
    let next = agent.restart_at.as_ref().map(|at| format!(", next at {at}")).unwrap_or_default();
    fields.push(("Restarts", format!("{} (policy {}{next})", agent.restart_count, agent.restart_policy)));
    fields.extend(capabilities(detail));
    let [input, output, cached] =
        [usage.cumulative_input_tokens, usage.cumulative_output_tokens, usage.cumulative_cached_tokens]
            .map(|tokens| count(agent, tokens));
    fields.push(("Tokens", format!("in {input} / out {output} / cached {cached}")));
    fields.push(("Cost", cost(agent, usage.cumulative_dollars) + usage.estimate_label.map_or("", |_| " (estimated)")));
    fields.extend(limits(agent).iter().map(|(limit, left)| {
        ("Limit", format!("{}: {} left of {}", limit.key(), limit.show(*left), limit.show(limit.value)))
    }));
    let none = ("Limit", if agent.pool.is_some() { "none of its own" } else { "none" }.into());
    fields.push(agent.budget.as_ref().map_or(none, |it| ("At a limit", it.breach_action.to_string())));
    let left = agent.pool_budget.map(|PoolBudget { limit, spent, .. }| {
        format!(": {} left of {}", limit.show(limit.value.saturating_sub(spent)), limit.describe())
    });
    let left = left.unwrap_or_default();
    fields.extend(agent.pool.map(|pool| ("Pool", format!("{pool}{left}; see `ostler pool show {pool}`"))));
    if let Some(context) = &agent.acp_context_usage {
        let [used, size] = [context.used, context.size].map(|tokens| tokens.map_or("?".into(), grouped));
        fields.push(("Context", format!("{used} of {size} tokens (the agent's own report; not billed)")));
    }
    fields.extend(agent.url.clone().map(|url| ("Serving at", url)));
    fields.push(("Home", agent.agent_home.display().to_string()));
    fields.extend(
        agent.usage_gap.iter().map(|gap| &gap.notice).chain(&agent.warnings).map(|text| ("Attention", text.clone())),
    );
    output::fields(fields);
}

fn usage(agent: &Instance) {
    let it = &agent.usage;
    let row = |period: &str, tokens: [u64; 3], dollars| {
        let [input, cached, output] = tokens.map(|tokens| count(agent, tokens));
        [period.into(), input, cached, output, cost(agent, dollars)]
    };
    let run = [it.current_run_input_tokens, it.current_run_cached_tokens, it.current_run_output_tokens];
    let all = [it.cumulative_input_tokens, it.cumulative_cached_tokens, it.cumulative_output_tokens];
    let rows = [row("current run", run, it.current_run_dollars), row("cumulative", all, it.cumulative_dollars)];
    say!("{}", output::table(["PERIOD", ">INPUT", ">CACHED", ">OUTPUT", ">COST (ESTIMATED)"], rows));
    agent.usage_gap.iter().map(|gap| &gap.notice).chain(&agent.warnings).for_each(output::note);
}

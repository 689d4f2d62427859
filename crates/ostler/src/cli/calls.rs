use jiff::{Timestamp, tz::TimeZone};
use ostler::{
    Client, Name, Result,
    api::{CallQuery, Request},
    documents::{Call, Calls, Outcome},
};
use ostler_core::text::grouped;

use super::{output, when};

/// List the model calls that went through the meter, oldest first
#[derive(clap::Args)]
pub struct Args {
    /// Only this agent's calls
    #[arg(long, value_name = "NAME")]
    agent: Option<Name>,
    /// Only models whose name holds this text
    #[arg(long, value_name = "TEXT")]
    model: Option<String>,
    /// Only ok, provider-error, unreachable, interrupted, lost, refused or unmetered calls
    #[arg(long)]
    outcome: Option<Outcome>,
    /// Only calls since a time ago (10m, 2d) or a date and time
    #[arg(long, value_name = "WHEN", value_parser = when::parse)]
    since: Option<Timestamp>,
    /// Only the newest this many, up to 100,000 (default: 50, or 10,000 with --json)
    #[arg(long, short = 'n', value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: Option<u32>,
    /// Print a JSON document
    #[arg(long)]
    json: bool,
}

pub fn run(client: &Client, Args { agent, model, outcome, since, limit, json }: Args) -> Result<()> {
    let most = limit.unwrap_or(if json { 10_000 } else { 50 });
    let calls: Calls = client.call(&Request::Calls(CallQuery { agent, model, outcome, since, limit: most }))?;
    if json {
        output::json(&calls);
    } else if calls.calls.is_empty() {
        output::note("no calls; `ostler run -- COMMAND` meters any program");
    } else {
        let headings = ["TIME", "AGENT", "MODEL", ">IN", ">OUT", ">COST", ">MS", "OUTCOME"];
        say!("{}", output::table(headings, calls.calls.iter().map(row)));
    }
    if limit.is_none() && calls.calls.len() == most as usize {
        output::note(format_args!("these are the newest {}; --limit shows more", grouped(most.into())));
    }
    Ok(())
}

fn row(call: &Call) -> [String; 8] {
    let at = call.at.to_zoned_datetime(TimeZone::system());
    let format = if at.date() == jiff::ZonedDateTime::now().date() { "%H:%M:%S" } else { "%m-%d %H:%M" };
    let status = call.status.filter(|_| call.outcome == Outcome::ProviderError);
    let marks = [
        Some(status.map_or_else(|| call.outcome.to_string(), |status| format!("error {status}"))),
        call.estimated.then(|| "estimated".into()),
        call.lowered_cap.map(|_| "lowered".into()),
    ];
    let unpriced = if call.outcome == Outcome::Unmetered { "—" } else { "unpriced" };
    [
        at.strftime(format).to_string(),
        call.caller.as_ref().map_or(call.instance.to_string(), |caller| format!("{} for {caller}", call.instance)),
        if call.model.is_empty() { call.path.clone() } else { call.model.clone() },
        grouped(call.input_tokens),
        grouped(call.output_tokens),
        call.dollars.map_or(unpriced.into(), |dollars| dollars.to_string()),
        grouped(call.latency_ms),
        marks.into_iter().flatten().collect::<Vec<_>>().join(", "),
    ]
}

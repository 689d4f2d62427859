use std::io::Write;

use jiff::Timestamp;
use ostler::{Client, Name, Result, api::LogQuery};
use ostler_core::text::printable;

use crate::cli::{output, when};

/// Print an agent's output, with secrets masked, and Ostler's notes about it
#[derive(clap::Args)]
pub struct Args {
    /// The agent
    name: Name,
    /// Keep printing until the agent is paused or its run ends
    #[arg(long, short)]
    follow: bool,
    /// Only the last this many lines
    #[arg(long, short = 'n', value_name = "LINES")]
    tail: Option<usize>,
    /// Only lines since a time ago (10m, 2d) or a date and time
    #[arg(long, value_name = "WHEN", value_parser = when::parse)]
    since: Option<Timestamp>,
    /// The log of the process that a served ACP agent runs for this caller
    #[arg(long, value_name = "ALIAS")]
    caller: Option<Name>,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

pub fn run(client: &Client, Args { name, follow, tail, since, caller, json }: Args) -> Result<()> {
    for lines in client.logs(&name, LogQuery { tail, since, follow, caller, after: None }).batches() {
        if json {
            output::json_lines(lines?);
        } else {
            let mut shown = Vec::new();
            lines?.iter().for_each(|it| drop(writeln!(shown, "{:.0} [{}] {}", it.at, it.stream, printable(&it.text))));
            output::write(&shown);
        }
    }
    Ok(())
}

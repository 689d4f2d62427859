use ostler::{Client, Name, Result, Subscription};

use super::output;

/// Print transitions, breaches and usage as JSON Lines, oldest first
///
/// Each line has a `cursor`. Give the last one that you handled to --after, and you get every later event once.
#[derive(clap::Args)]
pub struct Args {
    /// Start after this cursor
    #[arg(long, value_name = "CURSOR", default_value_t = 0)]
    after: u64,
    /// Keep printing new events
    #[arg(long, short)]
    follow: bool,
    /// Only this agent's events
    #[arg(long, value_name = "NAME")]
    agent: Option<Name>,
}

pub fn run(client: &Client, Args { after, follow, agent }: Args) -> Result<()> {
    client
        .subscribe(Subscription { after, agent, follow })
        .batches()
        .try_for_each(|events| events.map(output::json_lines))
}

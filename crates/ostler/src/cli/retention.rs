use ostler::{Client, Result, api::Request};
use ostler_core::retention::{Keep, Retention};

use super::output;

/// Show or set how long the records of single calls, usage lines and policy decisions are kept
///
/// Totals, and so budgets and reports, are kept for good. A shorter period deletes older records at once.
#[derive(clap::Args)]
pub struct Args {
    /// A number of days, or forever
    #[arg(value_name = "DAYS")]
    keep: Option<Keep>,
    /// Print a JSON document
    #[arg(long)]
    json: bool,
}

pub fn run(client: &Client, Args { keep, json }: Args) -> Result<()> {
    let retention: Retention = client.call(&keep.map_or(Request::GetRetention, Request::SetRetention))?;
    if json {
        output::json(&retention);
    } else {
        say!("{}Records are kept {}", keep.map_or("", |_| "✓ "), retention.days);
        retention.held_by.iter().for_each(|it| output::note(format_args!("{it} keeps back those that it has not read")));
    }
    Ok(())
}

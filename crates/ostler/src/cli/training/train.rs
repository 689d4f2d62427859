use ostler::{Error, Result};

use super::Config;
use crate::cli::output;

/// Improve a harness on your tasks, within a budget
///
/// The best version that was found is left in OUTPUT_DIR/RUN_NAME/checkout, with a card and a report. The same command
/// resumes a run that was interrupted or killed.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: Config,
    /// Print the run's summary as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Args { config, json }: Args) -> Result<()> {
    let summary = config.run(|setup, host, stop| ostler_train::train(setup, host, stop))?;
    summary.warnings.iter().for_each(output::note);
    if json {
        output::json(&summary);
    } else if summary.failure.is_none() {
        let paths = [("Harness", &summary.checkout), ("Report", &summary.report)];
        output::fields(
            summary.facts().into_iter().chain(paths.map(|(label, path)| (label, path.display().to_string()))),
        );
    }
    summary
        .failure
        .map_or(Ok(()), |why| Err(Error::failed(why).hint("once that is fixed, the same command starts afresh")))
}

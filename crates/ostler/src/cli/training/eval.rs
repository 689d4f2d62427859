use ostler::{Error, Result};
use ostler_train::{Split, counted};

use super::Config;
use crate::cli::output;

/// Score a harness on a config's held-out tasks
///
/// A harness is named as final, root, none, a step's number, a folder, or a tag or commit of the run's history.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: Config,
    /// The harness to score
    #[arg(long, value_name = "HARNESS", default_value = "final")]
    adapter: String,
    /// Also score this one, and give the gain over it
    #[arg(long, value_name = "HARNESS")]
    against: Option<String>,
    /// The tasks to use: test, val or train
    #[arg(long, default_value = "test")]
    split: Split,
    /// Print a JSON document, with each task's score
    #[arg(long)]
    json: bool,
}

pub fn run(Args { config, adapter, against, split, json }: Args) -> Result<()> {
    let names: Vec<_> = [&adapter].into_iter().chain(&against).map(String::as_str).collect();
    let found = config.run(|setup, host, stop| ostler_train::evaluate(setup, &names, split, host, stop))?;
    if json {
        output::json(&found);
    } else {
        let tasks = counted(found.tasks, &format!("{split} task")) + ", with 95% intervals";
        let mut fields = vec![("Tasks", tasks), ("Score", format!("{} for {adapter}", found.interval))];
        if let Some((name, it)) = against.zip(found.against.as_ref()) {
            fields.extend([("Against", format!("{} for {name}", it.before)), ("Gain", format!("{:+}", it.gain))]);
        }
        output::fields(fields.into_iter().chain([("Cost", found.spending.to_string())]));
    }
    if let Some(first) = found.first_error {
        let (errors, rollouts) = (found.spending.errors, found.spending.rollouts);
        let failed = format!("{errors} of {} failed; the first: {first}", counted(rollouts, "rollout"));
        if errors == rollouts {
            return Err(Error::failed(failed));
        }
        output::note(failed);
    }
    Ok(())
}

use std::{path::PathBuf, sync::atomic::Ordering};

use ostler::{
    Error, Result,
    kit::{self, Options, Report, Verdict},
};
use ostler_core::Context;

use super::{output, setting};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Write a working adapter.toml and a small agent to start from. No file is overwritten
    Init {
        /// The folder to write to. It is created if need be
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Run an adapter's program through the conformance checks, in a throwaway state folder
    ///
    /// The program gets this command's environment. An engine-observed adapter is given a stand-in provider.
    Check {
        /// An adapter.toml, or the folder that holds it
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// Config that the program needs. It may be repeated
        #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
        set: Vec<(String, String)>,
        /// Print a JSON document
        #[arg(long)]
        json: bool,
    },
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Init { folder } => {
            kit::init(&folder)?.iter().for_each(|file| say!("✓ Wrote {}", file.display()));
            output::note("try it with `ostler adapter check DIR`, then `ostler agent register NAME --manifest DIR`");
            Ok(())
        }
        Command::Check { folder, set, json } => {
            let options = Options { config: set, ..Options::default() };
            let cancel = options.cancel.clone();
            ostler_process::foreground::on_interrupt(move || cancel.store(true, Ordering::Relaxed))
                .cannot("watch for Ctrl-C")?;
            let report = kit::check(&folder, &options)?;
            if json {
                output::json(&report)
            } else {
                show(&report)
            }
            match report.failures().len() {
                0 => Ok(()),
                failed => Err(Error::failed(format!("{failed} of {} sections failed", report.sections.len()))),
            }
        }
    }
}

fn show(report: &Report) {
    let mut said = None;
    for section in &report.sections {
        let (mark, words) = match &section.result {
            Verdict::Pass => ('✓', "pass".into()),
            Verdict::NotApplicable { reason } => ('-', format!("not applicable: {reason}")),
            Verdict::Fail { reason } if said.replace(reason) == Some(reason) => {
                ('✗', "fail, for the same reason".into())
            }
            Verdict::Fail { reason } => ('✗', format!("fail: {reason}")),
        };
        say!("{mark} {:<24}  {words}", section.section);
    }
    if report.is_conformant() {
        say!("✓ {} conforms to contract {}", report.adapter_kind, report.contract_version);
    }
}

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ostler::{ErrorKind, Result};
use ostler_harness::{
    Harness,
    deploy::{self, Host, Options, Outcome},
};

use super::Tools;
use crate::cli::{output, own_env};

/// Check a harness and put it into a project, beside what is there
///
/// Hosts that it is deployed for already are brought up to date too.
#[derive(clap::Args)]
pub struct Args {
    /// The harness's folder
    #[arg(long, value_name = "DIR")]
    adapter: PathBuf,
    /// The agent program that will read it. It may be repeated
    #[arg(long, default_value = "codex", value_parser = host())]
    host: Vec<Host>,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    tools: Tools,
}

/// Take a deployed harness out of a project, and leave the rest as it is
#[derive(clap::Args)]
pub struct Undo {
    /// The harness's id. It may be left out if only one is deployed
    id: Option<String>,
    /// The harness's folder, in place of its id
    #[arg(long, value_name = "DIR", conflicts_with = "id")]
    adapter: Option<PathBuf>,
    /// Only for this host. It may be repeated
    #[arg(long, value_parser = host())]
    host: Vec<Host>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// The project's folder
    #[arg(long, value_name = "DIR")]
    workspace: PathBuf,
    /// List the changes, and make none
    #[arg(long)]
    dry_run: bool,
    /// Go ahead where deployed files were edited. The edits are kept in .ostler/replaced
    #[arg(long)]
    force: bool,
    /// Print a JSON document
    #[arg(long)]
    json: bool,
}

fn host() -> impl TypedValueParser<Value = Host> {
    PossibleValuesParser::new(Host::WORDS).try_map(|word| word.parse::<Host>())
}

pub fn run(Args { adapter, host, common, tools }: Args) -> Result<()> {
    let harness = Harness::checked(&adapter, &tools.setting())?;
    let program = deploy::program(&own_env())?;
    let options = Options { python: tools.python, tool_seconds: tools.timeout, ..common.options(&program) };
    let mut outcome = deploy::deploy(&harness, &common.workspace, &host, &options)?;
    if program != "ostler" && !harness.manifest.tools.is_empty() {
        outcome.notes.push(format!(
            "hosts will start {program}; before you commit the project, put it on PATH and deploy again"
        ));
    }
    common.show(&outcome);
    Ok(())
}

pub fn undo(Undo { id, adapter, host, common }: Undo) -> Result<()> {
    let named = adapter.map(|folder| Harness::inspect(&folder, None)).transpose()?.map(|(harness, _)| harness);
    let id = match (id, named) {
        (Some(id), _) => id,
        (_, Some(harness)) => harness.map(|harness| harness.manifest.template.id).ok_or_else(|| {
            ErrorKind::Usage
                .error("the harness's adapter.yaml cannot be read")
                .hint("give its id in place of --adapter")
        })?,
        (None, None) => match &deploy::deployed(&common.workspace)?.into_keys().collect::<Vec<_>>()[..] {
            [only] => only.clone(),
            [] => {
                return Err(
                    ErrorKind::NotFound.error(format!("no harness is deployed in {}", common.workspace.display()))
                );
            }
            ids => return Err(ErrorKind::Usage.error(format!("name the harness to remove: {}", ids.join(" or ")))),
        },
    };
    common.show(&deploy::undeploy(&id, &common.workspace, &host, &common.options(""))?);
    Ok(())
}

impl Common {
    fn options(&self, program: &str) -> Options {
        Options { force: self.force, dry_run: self.dry_run, ..Options::new(program) }
    }

    fn show(&self, outcome: &Outcome) {
        if self.json {
            return output::json(outcome);
        }
        outcome.changes.iter().for_each(|change| say!("{}  {}", change.action, change.path));
        let hosts: Vec<_> = outcome.hosts.iter().map(|host| host.as_str()).collect();
        let (id, hosts, workspace) = (&outcome.id, hosts.join(", "), self.workspace.display());
        match outcome {
            _ if self.dry_run => say!("✓ This was a dry run: nothing in {workspace} was changed"),
            _ if hosts.is_empty() => say!("✓ Removed {id} from {workspace}"),
            _ if outcome.changes.is_empty() => say!("✓ {id} is up to date in {workspace} for {hosts}"),
            _ => say!("✓ {id} is deployed in {workspace} for {hosts}"),
        }
        outcome.notes.iter().for_each(output::note);
    }
}

//! Shell completions and the man page, made from the same definitions as `--help`.

use std::io::{self, Write};

use clap::{Arg, Command, builder::PossibleValuesParser};
use clap_complete::{
    CompleteEnv,
    engine::{ArgValueCandidates, CompletionCandidate},
    env::Shells,
};
use clap_mangen::Man;
use ostler::{Client, Error, Result};
use ostler_core::{Context, config::KEYS, manifest::KINDS};
use ostler_process::StateDir;

use super::output;

/// Set by the shell's script when it asks this program for completions.
const ASKING: &str = "OSTLER_COMPLETE";

/// Print the script that completes commands, options, agent names and config keys
///
/// In ~/.bashrc: source <(ostler completions bash). In ~/.zshrc, after compinit: source <(ostler completions zsh).
/// In fish's config: ostler completions fish | source.
#[derive(clap::Args)]
pub struct Args {
    /// bash, zsh, fish, elvish or powershell
    #[arg(value_parser = PossibleValuesParser::new(Shells::builtins().names()), hide_possible_values = true)]
    shell: String,
}

pub fn run(Args { shell }: Args) -> Result<()> {
    let (shells, mut script) = (Shells::builtins(), Vec::new());
    let shell = shells.completer(&shell).ok_or_else(|| Error::failed("that shell is not known"))?;
    shell.write_registration(ASKING, "ostler", "ostler", "ostler", &mut script).cannot("write the script")?;
    output::write(&script);
    Ok(())
}

/// If a shell is asking, answers it and exits.
pub fn answer(root: fn() -> Command) {
    CompleteEnv::with_factory(|| offer(root())).var(ASKING).complete();
}

fn offer(command: Command) -> Command {
    command.mut_args(offer_values).mut_subcommands(offer)
}

/// An argument's help says whether it names an agent.
fn offer_values(argument: Arg) -> Arg {
    let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    let names_agent = ["The agent", "Only this agent", "Only these agents"].iter().any(|start| help.starts_with(start));
    let values: fn() -> Vec<String> = match argument.get_id().as_str() {
        "name" | "names" | "agent" | "agents" | "words" if names_agent => || agent_names().unwrap_or_default(),
        "key" if argument.is_positional() => || KEYS.iter().map(|key| key.name.into()).collect(),
        "kind" if help.starts_with("A built-in") => || KINDS.iter().map(|&(kind, _)| kind.into()).collect(),
        _ => return argument,
    };
    argument.add(ArgValueCandidates::new(move || values().into_iter().map(CompletionCandidate::new).collect()))
}

/// A key press must not start the daemon, which would bring agents back. Without one, their homes give the names.
fn agent_names() -> Result<Vec<String>> {
    let client = Client::from_env()?.as_found();
    if client.is_daemon_running()? {
        return Ok(client.list()?.instances.iter().map(|agent| agent.name.to_string()).collect());
    }
    let homes = StateDir::new(client.state_dir().into()).root().join("agents").read_dir().cannot("list the agents")?;
    let names = homes.flatten().filter_map(|home| home.file_name().into_string().ok());
    Ok(names.filter(|name| name.parse::<ostler::Name>().is_ok()).collect())
}

pub fn man(root: Command) -> Result<()> {
    let (mut root, mut page) = (root.disable_help_subcommand(true), Vec::new());
    root.build();
    write_manual(&root, &mut page).cannot("write the page")?;
    output::write(&page);
    Ok(())
}

fn write_manual(root: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let man = Man::new(root.clone()).title("OSTLER").date("\"\"");
    man.render_title(page)?;
    man.render_name_section(page)?;
    man.render_synopsis_section(page)?;
    writeln!(page, ".SH COMMANDS")?;
    write_commands(root, page)?;
    page.write_all(
        br".SH ENVIRONMENT
.TP
.B OSTLER_STATE_DIR
The state folder, in place of \fBostler\fR in the platform's data folder.
.SH EXIT STATUS
0 success, 1 failure, 2 a bad argument, 3 not found, 4 the agent's state does not allow it, 5 its adapter does not,
6 timed out, 7 cut short by a budget.
",
    )
}

fn write_commands(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    if command.has_subcommands() {
        return command.get_subcommands().filter(|it| !it.is_hide_set()).try_for_each(|it| write_commands(it, page));
    }
    let (man, mut entry) = (Man::new(command.clone()), Vec::new());
    man.render_synopsis_section(&mut entry)?;
    man.render_description_section(&mut entry)?;
    man.render_options_section(&mut entry)?;
    if command.get_after_long_help().is_some() {
        man.render_extra_section(&mut entry)?;
    }
    writeln!(page, ".SS {}", command.get_bin_name().unwrap_or_default())?;
    // Each command's sections become paragraphs.
    let entry = String::from_utf8_lossy(&entry);
    entry.lines().try_for_each(|line| writeln!(page, "{}", if line.starts_with(".SH") { ".PP" } else { line }))
}

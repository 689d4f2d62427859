mod stand_in;

use std::{path::Path, sync::mpsc};

use ostler::{
    Client, Error, Name, Result,
    api::{Adapter, Detail, Report, Request, Verb},
    event::{Cause, Event, Numbered},
};
use ostler_core::{Context, lifecycle::State, money::Micros, text::grouped};

const BUDGET: &str = "0.10";
const BAR: u64 = 24;
const NEXT: &str = "
Try next:
  ostler run --budget 5 -- YOUR_COMMAND       meter any program; stop it at $5
  ostler adapter init my-agent                write an agent to keep running
  ostler --help";

/// Watch a sample agent spend money until its budget stops it
///
/// It needs no key or network, takes a few seconds, and leaves nothing behind.
#[derive(clap::Args)]
pub struct Args {
    /// Be the sample agent
    #[arg(long, hide = true)]
    agent: bool,
}

pub fn run(args: Args) -> Result<()> {
    if args.agent {
        return stand_in::agent();
    }
    let folder = tempfile::Builder::new().prefix("ostler-demo-").tempdir().cannot("make a folder for the demo")?;
    let provider = stand_in::provider()?;
    let client = Client::at(folder.path().join("state"))?;
    let (lines, progress) = mpsc::channel();
    let interrupt = lines.clone();
    ostler_process::foreground::on_interrupt(move || drop(interrupt.send(Err(Error::failed("interrupted")))))
        .cannot("watch for Ctrl-C")?;
    let shown = start(&client, folder.path(), &format!("{}/v1", provider.url())).and_then(|name| {
        let client = client.clone();
        std::thread::spawn(move || {
            let watched = watch(&client, &name, |line| lines.send(Ok(Some(line))).map_err(Error::failed));
            lines.send(watched.map(|()| None))
        });
        while let Some(line) = progress.recv().cannot("watch the agent")?? {
            // Not `say!`, which would exit on a closed pipe and leave the daemon running.
            std::io::Write::write_all(&mut std::io::stdout(), (line + "\n").as_bytes()).cannot("write the output")?;
        }
        Ok(())
    });
    client.shut_down(false).and(shown)?;
    drop(folder);
    say!("{NEXT}");
    Ok(())
}

fn start(client: &Client, folder: &Path, upstream: &str) -> Result<Name> {
    let program = serde_json::json!(std::env::current_exe().cannot("find this program")?.to_string_lossy());
    let manifest = include_str!("adapter.toml").replace("\"ostler\"", &program.to_string());
    std::fs::write(folder.join("adapter.toml"), manifest).cannot("write the sample adapter")?;
    let name = Name::like("sample");
    client.call::<Detail>(&Request::Register { name: name.clone(), adapter: Adapter::Manifest(folder.into()) })?;
    for (key, value) in [("metering.upstream_base_url", upstream), ("budget.dollars.per_run", BUDGET)] {
        client.call::<Vec<String>>(&Request::SetConfig {
            name: name.clone(),
            key: key.into(),
            value: Some(value.into()),
        })?;
    }
    let start = Request::Act { names: vec![name.clone()], verb: Verb::Start { env: Default::default() } };
    client.stream::<_, _, (), _>(&mut (), |()| &start, |(), report: Report, _| report.result.map(drop))?;
    Ok(name)
}

/// Tells what the ledger records, until the agent has stopped.
fn watch(client: &Client, name: &Name, tell: impl Fn(String) -> Result<()>) -> Result<()> {
    let budget: Micros = BUDGET.parse().map_err(Error::failed)?;
    tell(format!(
        "A stand-in agent is calling a stand-in provider through Ostler's meter.\n\
         Nothing is billed. Prices are those of {}, and the budget is {budget}.\n",
        stand_in::MODEL
    ))?;
    let spend = || -> Result<_> {
        let usage = client.call::<Detail>(&Request::Show { name: name.clone() })?.instance.usage;
        Ok((
            usage.cumulative_input_tokens + usage.cumulative_output_tokens,
            usage.cumulative_dollars.unwrap_or_default(),
        ))
    };
    let mut outcome = None;
    let request = Request::Events { after: 0, agent: None, follow: true };
    let followed = client.stream::<_, _, (), _>(
        &mut 0,
        |_| &request,
        |calls, events: Vec<Numbered<Event>>, _| {
            for event in events {
                match event.record {
                    Event::UsageUpdate { .. } => {
                        *calls += 1;
                        let (tokens, dollars) = spend()?;
                        let full = (dollars.0 * BAR + budget.0 / 2) / budget.0;
                        let bar: String = (0..BAR).map(|cell| if cell < full { '█' } else { '░' }).collect();
                        tell(format!("  call {calls:>2}  {:>6} tokens  {bar}  {dollars}", grouped(tokens)))?;
                    }
                    Event::BudgetBreach(_) => {
                        tell("\nThe next call would not fit, so it was refused with 402.".into())?
                    }
                    Event::Transition(change) if matches!(change.cause, Cause::BudgetExceeded(_)) => {
                        outcome = Some(format!("✓ The budget stopped the agent at {} of {budget}.", spend()?.1));
                    }
                    Event::Transition(change) if matches!(change.new_state, State::Stopped | State::Failed) => {
                        return Err(Error::failed(format!(
                            "the sample agent ended: {}",
                            change.cause.detail().unwrap_or_default()
                        )));
                    }
                    Event::Transition(_) | Event::Audit(_) => {}
                }
            }
            Ok(())
        },
    );
    outcome.map_or(followed, tell)
}

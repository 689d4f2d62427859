//! A program that is its own daemon: it runs an agent until a budget pauses it, with no `ostler` binary anywhere.
//!
//!     cargo run --example embed

use std::error::Error;

use ostler::{
    AsyncClient, Client, Subscription,
    api::{Adapter, LogQuery},
    event::Event,
    lifecycle::State,
};

/// An agent that reports 40 tokens for each line that it is sent.
const ADAPTER: &str = r#"
contract_version = "1.1.0"
adapter.kind = "parrot"
capabilities.pause = { linux = "guaranteed", macos = "guaranteed" }
capabilities.interaction = { linux = "guaranteed", macos = "guaranteed" }
metering.source = "self-reported"

[lifecycle.start]
exec = "/bin/sh"
args = ["-c", '''
n=0
while read -r line; do
  echo "you said: $line"
  echo "KTESIO_USAGE {\"sequence\": $n, \"input_tokens\": 30, \"output_tokens\": 10}"
  n=$((n + 1))
done''']
"#;

fn main() -> Result<(), Box<dyn Error>> {
    // The daemon, its launcher and the keepers are this same program, and go no further than this line.
    ostler::enter();

    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("adapter.toml"), ADAPTER)?;
    let client = Client::at(folder.path().join("state"))?;
    let shown = show(&client, Adapter::Manifest(folder.path().into()));
    // Without this, the daemon and the agent would outlive the program.
    client.shut_down(false)?;
    shown
}

fn show(client: &Client, adapter: Adapter) -> Result<(), Box<dyn Error>> {
    client.register("polly", adapter)?;
    client.set_config("polly", "budget.tokens.per_run", "100")?;
    println!("polly is {}", client.start("polly")?.state);

    // Nobody is subscribed when this is spent. The cursor catches up on it.
    let cursor = client.cursor()?;
    client.send("polly", "hello")?;
    tokio::runtime::Builder::new_current_thread().build()?.block_on(chat(client.clone().into_async(), cursor))?;

    for line in client.logs("polly", LogQuery::default()) {
        line?.text.strip_prefix("you said: ").into_iter().for_each(|said| println!("polly heard: {said}"));
    }
    let usage = client.show("polly")?.instance.usage;
    println!("total: {} tokens", usage.cumulative_input_tokens + usage.cumulative_output_tokens);
    Ok(())
}

async fn chat(client: AsyncClient, cursor: u64) -> ostler::Result<()> {
    let mut events = client.subscribe(Subscription::after(cursor));
    client.send("polly", "and again").await?;
    client.send("polly", "once too often").await?;
    while let Some(event) = events.recv().await {
        match event?.record {
            Event::UsageUpdate { event, .. } => println!("used {} tokens", event.input_tokens + event.output_tokens),
            Event::BudgetBreach(breach) => println!("breach: {}", breach.excess.breach),
            Event::Transition(change) if change.new_state == State::Paused => break,
            _ => {}
        }
    }
    println!("polly is {}", client.show("polly").await?.instance.state);
    Ok(())
}

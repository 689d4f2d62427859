//! The commands that work on an agent's identity and sealed store.

pub mod api;
pub mod call;
pub mod engine;
pub mod identity;
pub mod peer;
pub mod policy;

use ostler::{Client, Name, Result, api::Request};
use ostler_core::store::{self, Contents, Edit};
use serde::{Serialize, de::DeserializeOwned};

use super::output;

fn ask<Reply: DeserializeOwned>(client: &Client, name: &Name, request: store::Request) -> Result<Reply> {
    client.call(&Request::Store { name: name.clone(), request })
}

fn read(client: &Client, name: &Name) -> Result<Contents> {
    ask(client, name, store::Request::Read { plaintext: false })
}

fn change(client: &Client, name: &Name, edit: Edit, done: String) -> Result<()> {
    let notes: Vec<String> = ask(client, name, store::Request::Change(edit.into()))?;
    say!("✓ {done}");
    notes.iter().for_each(output::note);
    Ok(())
}

// The arguments of each `list`. A doc comment would replace the command's help.
#[derive(clap::Args)]
pub struct Listing {
    /// The agent
    name: Name,
    /// Print a JSON document
    #[arg(long)]
    json: bool,
}

impl Listing {
    /// `field` names the items in JSON, and `empty` says how to make the first.
    fn print<T: Serialize, const N: usize>(
        &self,
        (field, items): (&str, Vec<T>),
        empty: &str,
        headings: [&str; N],
        row: impl FnMut(T) -> [String; N],
    ) {
        if self.json {
            output::json(&serde_json::json!({ "schema_version": 1, "instance": self.name, field: items }));
        } else if items.is_empty() {
            output::note(format_args!("no {field}; {empty}"));
        } else {
            say!("{}", output::table(headings, items.into_iter().map(row)));
        }
    }
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("—".into(), |value| value.to_string())
}

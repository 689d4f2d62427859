use std::path::PathBuf;

use ostler::{
    Client, Name, Result,
    api::{Adapter, Detail, Request},
};
use ostler_core::{Context, manifest::KINDS};

use super::show;
use crate::cli::{output, store::engine::Source};

/// Register agents from an adapter manifest, a built-in kind or an engine's entry
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("adapter").required(true).multiple(true).args(["manifest", "kind", "engine", "file"]))]
pub struct Args {
    /// Names of a-z, 0-9, - and _
    #[arg(value_name = "NAME", required = true)]
    names: Vec<Name>,
    /// An adapter.toml, or the folder that holds it
    #[arg(long, value_name = "PATH", conflicts_with_all = ["kind", "Source"])]
    manifest: Option<PathBuf>,
    #[arg(long, conflicts_with = "Source", help = kinds())]
    kind: Option<String>,
    #[command(flatten)]
    engine: Source,
}

fn kinds() -> String {
    format!("A built-in kind: {}", KINDS.iter().map(|(kind, _)| *kind).collect::<Vec<_>>().join(", "))
}

pub fn run(client: &Client, Args { names, manifest, kind, engine }: Args) -> Result<()> {
    let manifest = manifest.map(std::path::absolute).transpose().cannot("find the manifest")?;
    // Resolved now, so that the path does not depend on a folder that it only passes through.
    let manifest = manifest.map(|path| path.canonicalize().unwrap_or(path));
    for name in names {
        let adapter = match (manifest.clone(), kind.clone()) {
            (Some(manifest), _) => Adapter::Manifest(manifest),
            (_, Some(kind)) => Adapter::Kind(kind),
            _ => engine.read().map(|(entry, at)| Adapter::Engine(entry.into(), at))?,
        };
        let detail: Detail = client.call(&Request::Register { name: name.clone(), adapter })?;
        say!("✓ Registered {name} (kind {})\n{}", detail.instance.kind, detail.instance.agent_home.display());
        output::fields(show::capabilities(&detail));
        detail.notes.iter().for_each(output::note);
        if detail.restored {
            output::note(format_args!(
                "{name} has its earlier config and history back, with any peers and policy; `remove --delete` drops them"
            ));
        }
    }
    Ok(())
}

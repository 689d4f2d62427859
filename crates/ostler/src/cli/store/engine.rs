use std::path::{Path, PathBuf};

use ostler::{Client, ErrorKind, Name, Result};
use ostler_core::{
    Context,
    engine::{DEFAULT_ENGINE, Entry, LARGEST_ENTRY, PRESETS, preset},
    store::{Contents, Edit, EngineView, Request, Whereabouts},
};
use ostler_process::files::{self, Keep};

use super::{Listing, ask, change, or_dash, read};
use crate::cli::{output, own_env};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Seal another engine behind the agent's identity, or replace the one of that name
    Add {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        source: Source,
    },
    /// List the agent's engines: whether each is still as it was sealed, and to which mission
    List(Listing),
    /// Show an engine's entry, with secrets hidden, and the files that are sealed with it
    Show {
        #[command(flatten)]
        which: Which,
        /// Print a JSON document
        #[arg(long)]
        json: bool,
    },
    /// Change one field of an entry, keep the rest, and seal it again
    Set {
        /// The agent
        name: Name,
        /// The engine
        #[arg(long = "name", value_name = "ENGINE", default_value = DEFAULT_ENGINE)]
        engine: Name,
        /// A field, or env.NAME, mission.name or mission.instructions
        field: String,
        /// Text, or JSON for a field that is not text
        #[arg(allow_hyphen_values = true, required_unless_present = "unset")]
        value: Option<String>,
        /// Remove the field
        #[arg(long, conflicts_with = "value")]
        unset: bool,
    },
    /// Accept an engine's files as they are now, after you have changed them
    Seal(Which),
    /// Print an entry, or write it to a file that only you can read
    Export {
        #[command(flatten)]
        which: Which,
        /// The file to write
        #[arg(long, short, visible_alias = "output", value_name = "FILE")]
        out: Option<PathBuf>,
        /// Leave the values of env as they are
        #[arg(long)]
        plaintext: bool,
    },
    /// Remove an engine
    Remove(Which),
}

#[derive(clap::Args)]
pub struct Which {
    /// The agent
    name: Name,
    /// The engine's name, by which callers choose it. Only add and remove need it [default: default]
    #[arg(value_name = "ENGINE")]
    called: Option<Name>,
    /// The same as ENGINE
    #[arg(long = "name", value_name = "ENGINE", conflicts_with = "called")]
    named: Option<Name>,
}

// Where an entry comes from. A doc comment would replace the command's help.
#[derive(clap::Args)]
pub struct Source {
    #[arg(long, value_name = "FILE_OR_PRESET", help = presets())]
    engine: Option<String>,
    /// The engine's program, in place of the entry's. By itself it means --engine process
    #[arg(long, value_name = "PROGRAM")]
    file: Option<String>,
    /// The engine's model access, in place of the entry's
    #[arg(long, value_name = "ROUTE|MODEL")]
    model: Option<String>,
}

fn presets() -> String {
    let names: Vec<_> = PRESETS.iter().map(|(name, _)| *name).collect();
    format!("An engine's entry: a JSON file, or one of {}", names.join(", "))
}

fn here() -> Result<Whereabouts> {
    Ok(Whereabouts { folder: std::env::current_dir().cannot("find the current folder")?, env: own_env() })
}

impl Source {
    pub fn read(&self) -> Result<(Entry, Whereabouts)> {
        let (source, mut at) = (self.engine.as_deref().unwrap_or("process"), here()?);
        let file = self.file.as_ref().map(|file| match at.folder.join(file) {
            beside if file.contains('/') || beside.is_file() => beside.to_string_lossy().into(),
            _ => file.clone(),
        });
        let mut entry = match preset(source) {
            Some(entry) => entry,
            None if !Path::new(source).exists() => {
                return Err(ErrorKind::NotFound.error(format!("there is no entry at {source}")).hint(presets()));
            }
            None => {
                let text = files::read_text(source.as_ref(), LARGEST_ENTRY).cannot("read the entry")?;
                at.folder = at.folder.join(source).canonicalize().cannot("read the entry")?;
                at.folder.pop();
                Entry::parse(source, &text)?
            }
        };
        (entry.file, entry.model) = (file.unwrap_or(entry.file), self.model.clone().or(entry.model));
        Ok((entry, at))
    }
}

impl Which {
    /// For a change that would lose the default engine if its name were left out by mistake.
    fn stated(&self) -> Result<Name> {
        let unnamed = || ErrorKind::Usage.error("the engine's name is missing").hint("give it after the agent's");
        self.called.clone().or(self.named.clone()).ok_or_else(unnamed)
    }

    fn engine(&self) -> Result<Name> {
        self.stated().or_else(|_| DEFAULT_ENGINE.parse())
    }

    fn find(&self, contents: Contents) -> Result<EngineView> {
        let (name, engine) = (&self.name, self.engine()?);
        let missing = || ErrorKind::NotFound.error(format!("'{name}' has no engine named '{engine}'"));
        contents.engines.into_iter().find(|view| view.name == engine).ok_or_else(missing)
    }
}

fn seal_of(view: &EngineView) -> String {
    if view.sealed { "sealed" } else { "changed" }.into()
}

pub fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Add { which, source } => {
            let (engine, name, (entry, at)) = (which.stated()?, which.name, source.read()?);
            let done = format!("Sealed the engine {engine} of {name}");
            change(client, &name, Edit::AddEngine { engine, entry: entry.into(), at }, done)?;
        }
        Command::List(listing) => {
            let row = |view: EngineView| {
                let (seal, Entry { file, model, .. }) = (seal_of(&view), view.engine.entry);
                [view.name.to_string(), seal, or_dash(view.mission), or_dash(model), file]
            };
            let engines = ("engines", read(client, &listing.name)?.engines);
            listing.print(engines, "`ostler engine add` seals one", ["NAME", "SEAL", "MISSION", "MODEL", "FILE"], row);
        }
        Command::Show { which, json: true } => {
            let engine = which.find(read(client, &which.name)?)?;
            output::json(&serde_json::json!({ "schema_version": 1, "instance": which.name, "engine": engine }));
        }
        Command::Show { which, .. } => {
            let view = which.find(read(client, &which.name)?)?;
            let entry = serde_json::json!(view.engine.entry);
            let text = |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), String::from);
            let fields = entry.as_object().into_iter().flatten().map(|(field, value)| (&**field, text(value)));
            let digests = view.engine.digests.iter().map(|(path, it)| ("SHA-256", format!("{it}  {}", path.display())));
            output::fields([("Seal", seal_of(&view))].into_iter().chain(fields).chain(digests));
        }
        Command::Set { name, engine, field, value, unset } => {
            let done = format!("{} {field} of the engine {engine} of {name}", if unset { "Unset" } else { "Set" });
            change(client, &name, Edit::SetEngine { engine, field, value, at: here()? }, done)?;
        }
        Command::Seal(which) => {
            let (engine, name) = (which.engine()?, which.name);
            let done = format!("Sealed the engine {engine} of {name}");
            change(client, &name, Edit::SealEngine { engine, at: here()? }, done)?;
        }
        Command::Export { which, out, plaintext } => {
            let entry = which.find(ask(client, &which.name, Request::Read { plaintext })?)?.engine.entry;
            let Some(out) = out else {
                output::json(&entry);
                return Ok(());
            };
            let text = format!("{:#}\n", serde_json::json!(entry));
            files::replace(&here()?.folder.join(&out), text.as_bytes(), Keep::Forever).cannot("write the entry")?;
            say!("✓ Wrote {}", out.display());
        }
        Command::Remove(which) => {
            let (engine, name) = (which.stated()?, which.name);
            let done = format!("Removed the engine {engine} of {name}");
            change(client, &name, Edit::RemoveEngine(engine), done)?;
        }
    }
    Ok(())
}

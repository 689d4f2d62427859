//! All that a run has paid for, one JSON line at a time. A resumed run is answered from here until it catches up.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    io::{BufRead, BufReader},
    path::Path,
};

use fs_err::File;
use ostler_core::{Context, Error, Name, Result, documents::Version};
use ostler_process::files;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::host::Spend;

pub const FILE: &str = "journal.jsonl";

#[derive(Clone, Serialize, Deserialize)]
pub struct Heading {
    pub schema_version: Version<1>,
    pub payer: Name,
    /// A hash of each setting, since a value may be a secret.
    pub settings: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    pub version: String,
    pub task: String,
    /// How often the pair has been run before.
    pub repeat: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rollout {
    pub output: String,
    pub score: f64,
    pub feedback: String,
    /// Why the agent or the judge gave nothing, which scores 0.
    pub error: Option<String>,
}

/// A learner's edit, once checked and repaired.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Edit {
    /// The hash of the result. `None` if the learner failed.
    pub version: Option<String>,
    pub error: Option<String>,
    pub repairs: Vec<Repair>,
    /// The learner asks for no more steps.
    pub is_last: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repair {
    pub path: String,
    pub reason: String,
}

impl std::fmt::Display for Repair {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.path, self.reason)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Used {
    pub spend: Spend,
    pub seconds: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Heading(Heading),
    /// A rollout counts against the budget from here, since it may be paid for and never finish.
    Started,
    Rollout(Key, Rollout),
    Edit(String, Edit),
    Room(Option<usize>),
    Used(Used),
}

#[derive(Default)]
pub struct Past {
    pub heading: Option<Heading>,
    pub started: usize,
    pub rollouts: HashMap<Key, Rollout>,
    pub edits: HashMap<String, Edit>,
    pub rooms: VecDeque<Option<usize>>,
    pub used: Used,
}

pub struct Journal(Mutex<File>);

impl Journal {
    /// Holds the run's lock from here on. A last line that a kill cut short is dropped.
    pub fn open(folder: &Path) -> Result<(Self, Past)> {
        let path = folder.join(FILE);
        let action = format!("read {}", path.display());
        let file = files::append(&path).cannot(&action)?;
        if file.file().try_lock().is_err() {
            let error = Error::failed(format!("the run in {} is in progress", folder.display()));
            return Err(error.hint("wait for it, or give another trainer.run_name"));
        }
        let (mut past, mut reader, mut line, mut whole) = (Past::default(), BufReader::new(&file), Vec::new(), 0);
        for number in 1.. {
            line.clear();
            reader.read_until(b'\n', &mut line).cannot(&action)?;
            if !line.ends_with(b"\n") {
                break;
            }
            whole += line.len() as u64;
            let entry = serde_json::from_slice(&line).map_err(|error| {
                Error::failed(format!("{}:{number}: damaged, or from a newer Ostler: {error}", path.display()))
                    .hint("give another trainer.run_name")
            });
            match entry? {
                Entry::Heading(heading) => past.heading = Some(heading),
                Entry::Started => past.started += 1,
                Entry::Rollout(key, rollout) => drop(past.rollouts.insert(key, rollout)),
                Entry::Edit(key, edit) => drop(past.edits.insert(key, edit)),
                Entry::Room(room) => past.rooms.push_back(room),
                Entry::Used(used) => past.used = used,
            }
        }
        file.set_len(whole).cannot(&action)?;
        Ok((Self(Mutex::new(file)), past))
    }

    pub fn add(&self, entry: &Entry) -> Result<()> {
        append(&self.0.lock(), entry)
    }
}

pub fn append(file: &File, record: &impl Serialize) -> Result<()> {
    files::add_line(file.file(), record).map_err(files::naming(file.path())).cannot("record the run")
}

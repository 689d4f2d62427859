//! A run's folder.

use std::path::{Path, PathBuf};

use ostler_core::{Context, Error, ErrorKind, Result, documents::Version};
use ostler_harness::{
    CARD,
    tree::{File, Tree},
};
use ostler_process::files::{self, Keep};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    journal::{self, Repair},
    search::Verdict,
    summary::Summary,
};

pub const STEPS: &str = "steps.jsonl";
pub const SUMMARY: &str = "summary.json";
pub const CHECKOUT: &str = "checkout";
pub const REPORT: &str = "report.html";
pub const ROOT: &str = "root";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepRecord {
    pub schema_version: Version<1>,
    pub step: usize,
    pub epoch: usize,
    pub status: Verdict,
    pub parent: String,
    pub version: String,
    pub changed: Vec<String>,
    pub repairs: Vec<Repair>,
    pub error: Option<String>,
    /// The mean of each training task's latest score.
    pub score: f64,
    /// From the start of the run.
    pub rollouts: usize,
}

pub struct Store(pub PathBuf);

/// What a version is known by.
pub fn id(tree: &Tree) -> String {
    tree.hash()[..12].into()
}

pub fn hash(bytes: impl AsRef<[u8]>) -> String {
    let mut tree = Tree::default();
    tree.insert("it", File::new(bytes)).expect("the path is plain");
    id(&tree)
}

/// A card describes one version, so it is no part of the next.
pub fn without_card(mut tree: Tree) -> Tree {
    tree.remove(CARD);
    tree
}

pub fn read_tree(folder: &Path) -> Result<Tree> {
    match Tree::read(folder)? {
        (tree, problems) if problems.is_empty() => Ok(without_card(tree)),
        (_, problems) => Err(ostler_harness::Problem::refuse(format!("cannot read {}", folder.display()), problems)),
    }
}

impl Store {
    pub fn existing(folder: PathBuf) -> Result<Self> {
        if !folder.join(journal::FILE).is_file() {
            let error = ErrorKind::NotFound.error(format!("there is no training run in {}", folder.display()));
            return Err(error.hint("give --config FILE, or the folder OUTPUT_DIR/RUN_NAME"));
        }
        Ok(Self(folder))
    }

    /// Replaces a folder whole, or not at all.
    pub(crate) fn put(&self, name: &str, tree: &Tree) -> Result<()> {
        let (path, draft) = (self.0.join(name), self.0.join("draft"));
        files::remove(&draft).cannot("save a version")?;
        tree.write(&draft)?;
        let made = path.parent().map_or(Ok(()), fs_err::create_dir_all);
        made.and_then(|()| files::remove(&path)).and_then(|()| fs_err::rename(draft, &path)).cannot("save a version")
    }

    pub(crate) fn save(&self, id: &str, tree: &Tree) -> Result<()> {
        self.put(&format!("versions/{id}"), tree)
    }

    pub fn version(&self, wanted: &str) -> Result<Tree> {
        let folder = self.0.join("versions").join(wanted);
        let tree = Some(read_tree(&folder)?).filter(|tree| id(tree) == wanted);
        tree.ok_or_else(|| Error::failed(format!("{} was changed after the run wrote it", folder.display())))
    }

    pub(crate) fn write(&self, name: &str, text: &str) -> Result<()> {
        files::replace(&self.0.join(name), text.as_bytes(), Keep::UntilNextStart).cannot("record the run")
    }

    /// The steps so far. A line that is still being written is left out.
    pub fn steps(&self) -> Result<Vec<StepRecord>> {
        let text = self.read(STEPS)?.unwrap_or_default();
        text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(|line| self.parse(STEPS, line)).collect()
    }

    /// `None` until the run has ended.
    pub fn summary(&self) -> Result<Option<Summary>> {
        self.read(SUMMARY)?.map(|text| self.parse(SUMMARY, &text)).transpose()
    }

    fn read(&self, name: &str) -> Result<Option<String>> {
        let path = self.0.join(name);
        path.exists().then(|| fs_err::read_to_string(path).cannot("read the run")).transpose()
    }

    fn parse<T: DeserializeOwned>(&self, name: &str, text: &str) -> Result<T> {
        serde_json::from_str(text).cannot(format_args!("read {}", self.0.join(name).display()))
    }

    /// The parent and the proposal of a step.
    pub fn step(&self, number: usize) -> Result<(Tree, Tree)> {
        let steps = self.steps()?;
        let missing = || ErrorKind::NotFound.error(format!("there is no step {number}; the run has {}", steps.len()));
        let step = steps.iter().find(|step| step.step == number).ok_or_else(missing)?;
        Ok((self.version(&step.parent)?, self.version(&step.version)?))
    }

    /// `root`, `final`, a step's number, or a folder. `None` for any other name.
    pub fn find(&self, name: &str) -> Option<Result<Tree>> {
        Some(match (name, name.trim_start_matches("step-").parse()) {
            (ROOT, _) => read_tree(&self.0.join(ROOT)),
            ("final", _) if self.0.join(CHECKOUT).exists() => read_tree(&self.0.join(CHECKOUT)),
            ("final", _) => Err(ErrorKind::NotFound
                .error(format!("the run in {} has no result yet", self.0.display()))
                .hint("`ostler harness train` starts or resumes it")),
            (_, Ok(number)) if name.len() < 7 || name.starts_with("step-") => self.step(number).map(|step| step.1),
            _ if Path::new(name).is_dir() => read_tree(name.as_ref()),
            _ => return None,
        })
    }
}

//! The git repository that holds every run of one template.

use std::{
    collections::HashMap,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use ostler_core::{Context, Error, ErrorKind, Result, api::Env, text::excerpt};
use ostler_harness::{
    CARD,
    tree::{File, Tree},
};
use ostler_process::{
    job::{Control, End, Job},
    protocol::{Exit, Program},
};

use crate::edit;

const LIMIT: Duration = Duration::from_secs(120);
const LARGEST_OUTPUT: usize = 128 << 20;
/// A pack saves starting a second program, and another run may hold the template's tag for a moment.
const IMPORTING: [&str; 4] = ["-c", "fastimport.unpackLimit=0", "-c", "core.filesRefLockTimeout=10000"];

pub struct History {
    pub folder: PathBuf,
    env: Env,
}

pub struct Commit<'a> {
    pub tag: String,
    pub message: String,
    pub parent: &'a Tree,
    pub tree: &'a Tree,
    /// It goes on the run's branch. Others hang off it, by their tags.
    pub is_kept: bool,
}

impl History {
    pub fn at(folder: PathBuf, env: &Env) -> Self {
        let mut env: Env = env.iter().filter(|(name, _)| name == "PATH").cloned().collect();
        env.extend([("GIT_CONFIG_NOSYSTEM".into(), "1".into()), ("GIT_DIR".into(), folder.clone().into())]);
        Self { folder, env }
    }

    fn git(&self, args: &[&str], input: Vec<u8>) -> Result<Vec<u8>> {
        let args = args.iter().map(|&arg| arg.into()).collect();
        let program = Program { exec: "git".into(), args, env: self.env.clone(), cwd: "/".into(), sandbox: None };
        let done = Job { program, input, limit: LIMIT, control: Control::default() }.capture(LARGEST_OUTPUT);
        let done = done.cannot("run git").map_err(|error| error.hint("install git, which keeps the history"))?;
        match done.end {
            End::Exited(Exit::Code(0)) => Ok(done.out),
            _ => {
                let said = String::from_utf8_lossy(&done.err);
                Err(Error::failed(format!("git failed in {}: {}", self.folder.display(), said.trim())))
            }
        }
    }

    /// It is made aside and moved into place, since two runs may begin at once.
    pub fn create(&self, branch: &str) -> Result<()> {
        if self.folder.exists() {
            return Ok(());
        }
        let trees = self.folder.with_file_name("");
        let draft =
            fs_err::create_dir_all(&trees).and_then(|()| tempfile::tempdir_in(trees)).cannot("make the history")?;
        let made = Self::at(draft.path().join("git"), &self.env);
        made.git(&["init", "--bare", "--quiet", "--template=", &format!("--initial-branch={branch}")], Vec::new())?;
        let moved = fs_err::rename(made.folder, &self.folder);
        if self.folder.exists() { Ok(()) } else { moved.cannot("make the history") }
    }

    /// Writes a run's branch and tags anew, on top of the template, and returns the branch's last commit.
    pub fn record(&self, run: &str, template: &Tree, commits: &[Commit]) -> Result<String> {
        let (empty, mut stream, mut tip) = (Tree::default(), Vec::new(), 1);
        let root =
            Commit { tag: "root".into(), message: "Template".into(), parent: &empty, tree: template, is_kept: true };
        // With no date of its own, the template is the same commit in every run.
        root.write(&mut stream, 1, None, 0);
        for (mark, commit) in (2..).zip(commits) {
            commit.write(&mut stream, mark, Some(tip), jiff::Timestamp::now().as_second());
            tip = if commit.is_kept { mark } else { tip };
        }
        stream.extend(format!("reset refs/heads/{run}\nfrom :{tip}\n\nget-mark :{tip}\n").bytes());
        let id = self.git(&[&IMPORTING[..], &["fast-import", "--quiet", "--force"]].concat(), stream)?;
        Ok(String::from_utf8_lossy(&id).trim().into())
    }

    pub fn rename(&self, run: &str, new: &str) -> Result<()> {
        if !self.folder.exists() {
            return Ok(());
        }
        let (branch, tags) = (format!("refs/heads/{run}"), format!("refs/tags/{run}/"));
        let listed = self.git(&["for-each-ref", "--format=%(refname) %(objectname)", &branch, &tags], Vec::new())?;
        let order = |(name, id): (&str, &str)| {
            let moved =
                name.strip_prefix(&tags).map_or(format!("refs/heads/{new}"), |tag| format!("refs/tags/{new}/{tag}"));
            format!("create {moved} {id}\ndelete {name}\n")
        };
        let orders: String =
            String::from_utf8_lossy(&listed).lines().filter_map(|it| it.split_once(' ')).map(order).collect();
        self.git(&["update-ref", "--stdin"], orders.into()).map(drop)
    }

    /// The files of a tag or commit.
    pub fn read(&self, revision: &str) -> Result<Tree> {
        let listed = self.git(&["ls-tree", "-rz", "--end-of-options", revision], Vec::new()).map_err(|_| {
            let (revision, folder) = (excerpt(revision), self.folder.display());
            ErrorKind::NotFound.error(format!("'{revision}' is not a folder, nor a tag or commit in {folder}"))
        })?;
        let (mut tree, mut blobs) = (Tree::default(), HashMap::new());
        for (about, path) in String::from_utf8_lossy(&listed).split('\0').filter_map(|entry| entry.split_once('\t')) {
            let id = about.rsplit(' ').next().unwrap_or_default();
            if !blobs.contains_key(id) {
                blobs.insert(id, File::new(self.git(&["cat-file", "blob", id], Vec::new())?));
            }
            tree.insert(path, File { executable: about.starts_with("100755"), ..blobs[id].clone() })?;
        }
        Ok(tree)
    }
}

impl Commit<'_> {
    /// In the format of git-fast-import(1).
    fn write(&self, stream: &mut Vec<u8>, mark: usize, parent: Option<usize>, second: i64) {
        let Self { tag, message, .. } = self;
        let from = parent.map(|parent| format!("from :{parent}\n")).unwrap_or_default();
        let head =
            format!("reset refs/tags/{tag}\ncommit refs/tags/{tag}\nmark :{mark}\ncommitter Ostler <> {second} +0000");
        let _ = write!(stream, "{head}\ndata {}\n{message}\n{from}", message.len());
        let mut paths: Vec<_> = edit::changed(self.parent, self.tree).chain([CARD]).collect();
        // Removals go first, since a file may take the place of a folder.
        paths.sort_by_key(|&path| self.tree.contains_key(path));
        for path in paths {
            let quoted = path.replace('"', "\\\"");
            let _ = match self.tree.get(path) {
                None => writeln!(stream, "D \"{quoted}\""),
                Some(File { bytes, executable }) => {
                    let mode = if *executable { 755 } else { 644 };
                    writeln!(stream, "M {mode} inline \"{quoted}\"\ndata {}", bytes.len()).and(stream.write_all(bytes))
                }
            };
        }
        stream.push(b'\n');
    }
}

/// Where the runs of a template are kept. A template that differs in any byte has a history of its own.
pub fn folder(trees: &Path, id: &str, template: &Tree) -> PathBuf {
    trees.join(format!("{id}-{}", crate::store::id(template)))
}

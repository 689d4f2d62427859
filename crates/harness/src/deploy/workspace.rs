//! A project's files, edited in memory and written only when every edit has worked.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind::NotFound, Write},
    path::{Path, PathBuf},
};

use crate::{
    Problem,
    tree::{self, File},
};

pub(super) struct Workspace {
    root: PathBuf,
    files: BTreeMap<String, Edit>,
    _lock: Option<std::fs::File>,
}

pub(super) struct Edit {
    pub before: Option<File>,
    pub after: Option<File>,
}

impl Workspace {
    /// Waits for any other deploy to the folder. A folder that is not there counts as empty.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let (root, lock) = match fs_err::canonicalize(folder) {
            Err(error) if error.kind() == NotFound => (std::path::absolute(folder)?, None),
            Ok(root) if !root.is_dir() => return Err(io::ErrorKind::NotADirectory.into()),
            root => (root?, Some(fs_err::File::open(folder)?.into_file())),
        };
        lock.as_ref().map_or(Ok(()), std::fs::File::lock)?;
        Ok(Self { root, files: BTreeMap::new(), _lock: lock })
    }

    pub fn exists(&self, path: &str) -> bool {
        self.root.join(path).symlink_metadata().is_ok()
    }

    /// The path with its links followed, provided that they stay in the workspace and out of `.git`.
    pub fn resolve(&self, path: &str) -> Result<String, Problem> {
        if !tree::is_inside(path) {
            return Err(Problem::new(path, "is not a plain path inside the workspace"));
        }
        let mut real = self.root.clone();
        for (end, _) in path.match_indices('/').chain([(path.len(), "")]) {
            let walked = &path[..end];
            real.push(walked.rsplit('/').next().unwrap_or(walked));
            if real.is_symlink() {
                let target = real.canonicalize().ok().filter(|target| target.starts_with(&self.root));
                let leaves = "is a link that is broken or leaves the workspace; put a copy in its place";
                real = target.ok_or_else(|| Problem::new(walked, leaves))?;
            }
        }
        let inside = real.strip_prefix(&self.root).ok().and_then(Path::to_str);
        let plain = inside.filter(|inside| !inside.split('/').any(|part| part.eq_ignore_ascii_case(".git")));
        plain.map(Into::into).ok_or_else(|| Problem::new(path, "leads into .git, or to a name that is not UTF-8"))
    }

    /// `path` must come from `resolve`.
    pub fn file(&mut self, path: &str) -> Result<&mut Edit, Problem> {
        if !self.files.contains_key(path) {
            let before = match File::read(&self.root.join(path), tree::MOST_BYTES) {
                Err(error) if error.kind() == NotFound => None,
                file => Some(file.map_err(|error| Problem::new(path, error))?),
            };
            self.files.insert(path.into(), Edit { after: before.clone(), before });
        }
        Ok(self.files.get_mut(path).expect("it was just inserted"))
    }

    pub fn edits(&self) -> impl Iterator<Item = (&str, &Edit)> {
        self.files.iter().filter(|(_, edit)| edit.before != edit.after).map(|(path, edit)| (path.as_str(), edit))
    }

    /// Replaces a file whole or not at all. It keeps its permissions, unless `own_mode` says to take the new file's.
    pub fn write(&self, path: &str, file: Option<&File>, own_mode: bool) -> io::Result<()> {
        let path = self.root.join(path);
        let Some(file) = file else { return ostler_process::files::remove(&path) };
        let folder = path.parent().expect("it is in the workspace");
        fs_err::create_dir_all(folder)?;
        let mut draft = tempfile::Builder::new().permissions(file.permissions()).tempfile_in(folder)?;
        if let Some(old) = path.metadata().ok().filter(|_| !own_mode) {
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.write_all(&file.bytes)?;
        // A file that is not all ours cannot be made again after a power cut.
        if !own_mode && path.exists() {
            draft.as_file().sync_all()?;
        }
        draft.persist(&path).map(drop).map_err(|failed| ostler_process::files::naming(&path)(failed.error))
    }

    pub fn remove_if_empty(&self, folder: &str) {
        if self.resolve(folder).is_ok_and(|real| real == folder) {
            let _ = std::fs::remove_dir(self.root.join(folder));
        }
    }
}

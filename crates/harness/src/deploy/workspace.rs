//! A project's files, edited in memory and written only when every edit has worked.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind::NotFound},
    path::{Path, PathBuf},
    time::Duration,
};

use ostler_process::{
    files::naming,
    folder::{Folder, Rights},
};

use crate::{
    Problem,
    tree::{self, File},
};

/// Of all the files that one deploy looks at.
const MOST_BYTES: u64 = 6 * tree::MOST_BYTES;
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Workspace {
    root: PathBuf,
    files: BTreeMap<String, Edit>,
    /// `None` if it does not exist.
    folder: Option<Folder>,
    room: u64,
}

pub(super) struct Edit {
    pub before: Option<File>,
    pub after: Option<File>,
}

impl Workspace {
    /// Waits for any other deploy to the folder. A folder that is not there counts as empty.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let (root, folder) = match fs_err::canonicalize(folder) {
            Err(error) if error.kind() == NotFound => (std::path::absolute(folder)?, None),
            root => (root?, Some(Folder::open(folder)?)),
        };
        folder.iter().try_for_each(|folder| folder.lock(PATIENCE))?;
        Ok(Self { root, files: BTreeMap::new(), folder, room: MOST_BYTES })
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
            let before = match self.folder.as_ref().map(|folder| File::read(folder, path, &mut self.room)) {
                Some(Err(error)) if error.kind() == NotFound => None,
                file => file.transpose().map_err(|error| Problem::new(path, error))?,
            };
            self.files.insert(path.into(), Edit { after: before.clone(), before });
        }
        Ok(self.files.get_mut(path).expect("it was just inserted"))
    }

    pub fn edits(&self) -> impl Iterator<Item = (&str, &Edit)> {
        self.files.iter().filter(|(_, edit)| edit.before != edit.after).map(|(path, edit)| (path.as_str(), edit))
    }

    /// A file that is not `ours` from end to end keeps its permissions.
    pub fn write(&self, path: &str, file: Option<&File>, ours: bool) -> io::Result<()> {
        let folder = self.folder.as_ref().ok_or(NotFound)?;
        let Some(file) = file else { return folder.remove(path).map_err(naming(path.as_ref())) };
        folder
            .replace(path, &file.bytes, if ours { file.rights() } else { Rights::Kept })
            .map_err(naming(path.as_ref()))
    }

    pub fn remove_if_empty(&self, path: &str) {
        self.folder.iter().filter(|_| tree::is_inside(path)).for_each(|folder| folder.prune(path));
    }
}

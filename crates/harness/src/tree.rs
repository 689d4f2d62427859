//! A harness's files, in memory.

use std::{collections::BTreeMap, io, ops::Deref, path::Path, sync::Arc};

use aws_lc_rs::digest;
use ostler_core::{Context, Error, ErrorKind, Result};
use ostler_process::folder::{Folder, Rights};
use walkdir::WalkDir;

use crate::Problem;

pub const MOST_ENTRIES: usize = 10_000;
pub const MOST_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub bytes: Arc<[u8]>,
    pub executable: bool,
}

impl File {
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self { bytes: bytes.as_ref().into(), executable: false }
    }

    /// Takes its size out of `room`.
    pub(crate) fn read(folder: &Folder, path: &str, room: &mut u64) -> io::Result<Self> {
        let (bytes, executable) = folder.read(path, *room)?;
        *room -= bytes.len() as u64;
        Ok(Self { bytes: bytes.into(), executable })
    }

    pub(crate) fn rights(&self) -> Rights {
        if self.executable { Rights::Executable } else { Rights::Plain }
    }
}

/// Plain files by relative path, with `/` between the parts. A clone shares the bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree(BTreeMap<String, File>);

impl Deref for Tree {
    type Target = BTreeMap<String, File>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Whether the path stays below the folder that it is joined to, on every OS.
pub fn is_inside(path: &str) -> bool {
    !path.contains(|c: char| c == '\\' || c.is_control())
        && !path.split('/').any(|part| matches!(part, "" | "." | ".."))
}

/// What version control, editors, Python and file managers leave behind.
fn is_litter(name: &str) -> bool {
    const NAMES: [&str; 10] = [
        ".git",
        ".ds_store",
        ".idea",
        ".mypy_cache",
        ".pytest_cache",
        ".ruff_cache",
        ".vscode",
        "__pycache__",
        "desktop.ini",
        "thumbs.db",
    ];
    NAMES.iter().any(|litter| litter.eq_ignore_ascii_case(name))
        || ["._", ".#"].iter().any(|start| name.starts_with(start))
        || ["~", ".swp"].iter().any(|end| name.ends_with(end))
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

impl Tree {
    /// No link is followed. Links, other odd files and files past the size limit are left out, each as a problem.
    pub fn read(folder: &Path) -> Result<(Self, Vec<Problem>)> {
        if !folder.is_dir() {
            return Err(ErrorKind::NotFound.error(format!("{} is not a folder", folder.display())));
        }
        let (mut tree, mut problems, mut room) = (Self::default(), Vec::new(), MOST_BYTES);
        let root = Folder::open(folder).cannot(format_args!("read {}", folder.display()))?;
        let walk = WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
        for (count, entry) in walk.filter_entry(|entry| !is_litter(&entry.file_name().to_string_lossy())).enumerate() {
            if count == MOST_ENTRIES {
                problems.push(Problem::new("", format!("a harness holds at most {MOST_ENTRIES} files and folders")));
                break;
            }
            let entry = entry.cannot(format_args!("read {}", folder.display()))?;
            if entry.file_type().is_dir() {
                continue;
            }
            let path = entry.path().strip_prefix(folder).expect("the walk stays in the folder");
            let name = path.to_string_lossy();
            let file = match path.to_str().filter(|name| is_inside(name)) {
                None => Err("the name is not UTF-8, or holds a backslash or a control character".into()),
                Some(_) if entry.path_is_symlink() => {
                    Err("is a link, and a harness holds none; put a copy in its place".into())
                }
                Some(name) => File::read(&root, name, &mut room).map_err(|error| match error.kind() {
                    io::ErrorKind::FileTooLarge => format!("goes past the limit of {} MiB", MOST_BYTES >> 20),
                    _ => error.to_string(),
                }),
            };
            match file {
                Ok(file) => drop(tree.0.insert(name.into(), file)),
                Err(why) => problems.push(Problem::new(&name, why)),
            }
        }
        Ok((tree, problems))
    }

    /// Refuses a path that could leave the folder or that `read` would skip. A file in the way of the path is removed,
    /// and so is a folder of the same name.
    pub fn insert(&mut self, path: &str, file: File) -> Result<(), Problem> {
        if !is_inside(path) || path.split('/').any(is_litter) {
            return Err(Problem::new(path, "is not a plain path inside the harness"));
        }
        let mut in_the_way: Vec<_> = self.below(path).map(|(rest, _)| format!("{path}/{rest}")).collect();
        in_the_way.extend(path.match_indices('/').map(|(end, _)| path[..end].into()));
        in_the_way.iter().for_each(|path| self.remove(path));
        self.0.insert(path.into(), file);
        Ok(())
    }

    pub fn remove(&mut self, path: &str) {
        self.0.remove(path);
    }

    /// The files in a folder and below it, by the rest of their paths.
    pub fn below<'a>(&'a self, folder: &str) -> impl Iterator<Item = (&'a str, &'a File)> + use<'a> {
        let start = format!("{folder}/");
        self.range(start.clone()..).map_while(move |(path, file)| Some((path.strip_prefix(&start)?, file)))
    }

    /// Writes into a folder that is new or empty.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let action = format!("write {}", folder.display());
        if fs_err::create_dir_all(folder).and_then(|()| fs_err::read_dir(folder)).cannot(&action)?.next().is_some() {
            return Err(Error::failed(format!("{} is not empty", folder.display())).hint("give another folder"));
        }
        let root = Folder::open(folder).cannot(&action)?;
        self.iter().try_for_each(|(path, file)| {
            root.replace(path, &file.bytes, file.rights()).cannot(format_args!("{action}/{path}"))
        })
    }

    /// SHA-256, in hex, of every path, mode and byte.
    pub fn hash(&self) -> String {
        let line = |(path, file): (&String, &File)| format!("{} {} {path}\n", sha256(&file.bytes), file.executable);
        sha256(self.iter().map(line).collect::<String>().as_bytes())
    }
}

//! Which of the host's files a sandbox shows, and how.

use std::{
    collections::BTreeMap,
    io,
    path::{Component, Path, PathBuf},
};

use crate::{
    job::NotRun,
    sandbox::{Sandbox, is_program, status::refusal},
};

const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /gnu/store";
/// The rest of `/etc` stays out: it holds passwords and keys, which root may read without any capability.
const SETTINGS: &str = "passwd group hosts resolv.conf nsswitch.conf services localtime os-release ld.so.cache \
    alternatives ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf \
    pki/ca-trust ca-certificates/extracted crypto-policies";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Read,
    Write,
    /// A small file. A copy costs far less than a mount.
    Copy,
    Link(PathBuf),
    /// An empty, writable folder.
    Scratch,
    Mask,
}

/// Every key is free of links, up to its last part.
#[derive(Default)]
pub struct View {
    entries: BTreeMap<PathBuf, Entry>,
    masked: Vec<PathBuf>,
    home: Option<PathBuf>,
    /// Each link that was followed, and where that walk ended.
    followed: Vec<(PathBuf, PathBuf)>,
}

/// The way to a file: the links on it, each with its text, and the real path.
pub struct Walk {
    pub links: Vec<(PathBuf, PathBuf)>,
    pub end: PathBuf,
}

pub fn walk(path: &Path) -> io::Result<Walk> {
    let (mut walk, mut rest) = (Walk { links: Vec::new(), end: "/".into() }, std::path::absolute(path)?);
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return Ok(walk) };
        let mut next = parts.as_path().to_owned();
        match part {
            Component::ParentDir => drop(walk.end.pop()),
            Component::Normal(name) => match walk.end.join(name).read_link() {
                Ok(_) if walk.links.len() == 40 => return Err(rustix::io::Errno::LOOP.into()),
                Ok(text) => {
                    next = text.join(next);
                    walk.links.push((walk.end.join(name), text));
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => walk.end.push(name),
                Err(error) => return Err(error),
            },
            Component::RootDir => walk.end = "/".into(),
            _ => {}
        }
        rest = next;
    }
}

impl View {
    pub fn new(sandbox: &Sandbox) -> Result<Self, NotRun> {
        let mut view = Self { entries: [("/tmp".into(), Entry::Scratch)].into(), ..Self::default() };
        let bad = |path: &Path, cause: String| refusal(format!("{}: {cause}", path.display()), "Correct that path");
        for path in &sandbox.masked {
            match walk(path) {
                Ok(way) => {
                    view.followed.extend(way.links.into_iter().map(|(link, _)| (link, PathBuf::new())));
                    view.masked.push(way.end);
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(bad(path, error.to_string())),
            }
        }
        if let Some(home) = &sandbox.home {
            if home.is_symlink() {
                return Err(bad(home, "a home folder may not be a link".into()));
            }
            view.home = Some(walk(home).map_err(|error| bad(home, error.to_string()))?.end);
        }
        SYSTEM.split(' ').for_each(|path| view.offer(Path::new(path)));
        for way in SETTINGS.split(' ').filter_map(|name| walk(&Path::new("/etc").join(name)).ok()) {
            let entry = if way.end.is_dir() { Entry::Read } else { Entry::Copy };
            view.add(way, entry);
        }
        for (paths, entry) in [(&sandbox.read, Entry::Read), (&sandbox.write, Entry::Write)] {
            // Those under `/ostler` are the sandbox's own, and there already.
            for path in paths.iter().filter(|path| !path.starts_with("/ostler")) {
                let way = walk(path).map_err(|error| bad(path, error.to_string()))?;
                if way.end.parent().is_none() || way.end.starts_with("/proc") {
                    return Err(bad(path, "it would show the host's processes".into()));
                }
                view.add(way, entry.clone());
            }
        }
        Ok(view)
    }

    /// Shows the path read-only, if it exists.
    pub fn offer(&mut self, path: &Path) {
        if let Ok(way) = walk(path) {
            self.add(way, Entry::Read);
        }
    }

    /// Makes the path read-only if it would be writable.
    pub fn protect(&mut self, path: &Path) {
        if matches!(above(&self.entries, path), Some((_, Entry::Write))) {
            self.offer(path);
        }
    }

    /// Whether the path exists, and the program can change neither the way to it nor anything in it.
    pub fn is_fixed(&self, path: &Path) -> bool {
        let Ok(Walk { links, end }) = walk(path) else { return false };
        let is_writable = |path: &Path| path.ancestors().find_map(|it| self.entries.get(it)) == Some(&Entry::Write);
        !links.iter().filter_map(|(link, _)| link.parent()).chain([&*end]).any(is_writable)
            && !self.entries.iter().any(|(path, entry)| *entry == Entry::Write && path.starts_with(&end))
    }

    /// Whether the way to the path passes through a writable folder.
    pub fn could_be_planted(&self, path: &Path) -> bool {
        let Ok(Walk { links, end }) = walk(path) else { return true };
        links.iter().map(|(link, _)| link).chain([&end]).any(|step| self.writable_above(step).is_some())
    }

    fn writable_above<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().skip(1).find(|it| self.entries.get(*it) == Some(&Entry::Write) || self.home() == Some(it))
    }

    pub fn hides(&self, real: &Path) -> bool {
        self.masked.iter().any(|mask| real.starts_with(mask))
    }

    pub fn home(&self) -> Option<&Path> {
        self.home.as_deref()
    }

    fn add(&mut self, way: Walk, entry: Entry) {
        if self.hides(&way.end) || way.links.iter().any(|(link, _)| self.hides(link)) {
            return;
        }
        for (link, text) in way.links {
            self.followed.push((link.clone(), way.end.clone()));
            self.entries.insert(link, Entry::Link(text));
        }
        if self.entries.get(&way.end) != Some(&Entry::Write) {
            self.entries.insert(way.end, entry);
        }
    }

    /// What to make, parents first.
    pub fn finish(mut self) -> Result<BTreeMap<PathBuf, Entry>, NotRun> {
        self.entries.extend(self.masked.iter().map(|mask| (mask.clone(), Entry::Mask)));
        for (link, end) in &self.followed {
            // A virtual environment links to its Python. But what is read-only now may not have been last time.
            let is_to_interpreter = matches!(above(&self.entries, link), Some((_, Entry::Read))) && is_program(end);
            if !is_to_interpreter && self.writable_above(link).is_some_and(|folder| !end.starts_with(folder)) {
                let cause = format!("the program could have planted the link {}", link.display());
                return Err(refusal(cause, "Name the path that it leads to"));
            }
        }
        let mut made = BTreeMap::new();
        for (path, entry) in self.entries {
            let holder = above(&made, &path).map(|(folder, entry)| (folder.to_owned(), entry.clone()));
            match (holder, &entry) {
                (Some((folder, Entry::Write)), Entry::Read | Entry::Write | Entry::Mask) => {
                    // A mount cannot be renamed, so nothing can be put in this one's place for the next run.
                    let between = path.ancestors().skip(1).take_while(|parent| *parent != folder);
                    made.extend(between.map(|parent| (parent.to_owned(), Entry::Write)));
                }
                (Some((_, Entry::Read)), Entry::Write | Entry::Mask) => {}
                (Some((_, Entry::Read | Entry::Write | Entry::Mask)), _) | (_, Entry::Mask) => continue,
                _ => {}
            }
            made.insert(path, entry);
        }
        Ok(made)
    }
}

/// The nearest entry that holds the path.
fn above<'a>(entries: &'a BTreeMap<PathBuf, Entry>, path: &Path) -> Option<(&'a Path, &'a Entry)> {
    let (folder, entry) = path.ancestors().skip(1).find_map(|parent| entries.get_key_value(parent))?;
    Some((folder, entry))
}

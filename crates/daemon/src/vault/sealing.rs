//! From an entry as it was written to one whose files are found and pinned.

use std::path::{Path, PathBuf};

use ostler_core::{
    Context, Error, ErrorKind, Result,
    api::Env,
    config::MASKED_SECRET,
    engine::Entry,
    store::{SealedEngine, Whereabouts},
    text::excerpt,
};
use ostler_process::{sandbox, script};
use ostler_turn::engine::misspelt_placeholders;

use crate::shared::Shared;

/// Flags of Python and the shells whose value comes before the script.
const TAKE_VALUES: [&str; 3] = ["-X", "-W", "-o"];

/// Makes entries ready for the store. It blocks, since it reads their files.
pub struct Sealing<'a> {
    pub shared: &'a Shared,
    pub at: &'a Whereabouts,
}

impl Sealing<'_> {
    fn check_visible(&self, what: &str, path: &Path) -> Result<()> {
        let state = fs_err::canonicalize(self.shared.state.root()).cannot("find the state folder")?;
        let real = fs_err::canonicalize(path).cannot(format!("seal the engine's {what}"))?;
        if real.starts_with(&state) || path.starts_with(self.shared.state.root()) {
            let problem = format!("the {what} {} is inside the state folder, which engines cannot see", path.display());
            return Err(Error::failed(problem).hint("move it elsewhere"));
        }
        Ok(())
    }

    fn locate(&self, what: &str, program: &mut String) -> Result<PathBuf> {
        let beside: PathBuf = self.at.folder.join(&*program).components().collect();
        let on_path = (!program.contains('/')).then(|| sandbox::find_program(&*program, &self.at.env)).flatten();
        let path = on_path.unwrap_or(beside);
        if !path.is_file() {
            let error = ErrorKind::NotFound.error(format!("the engine's {what} '{}' was not found", excerpt(program)));
            return Err(error.hint("give its absolute path, or put it on PATH"));
        }
        self.check_visible(what, &path)?;
        *program = path.to_string_lossy().into();
        Ok(path)
    }

    /// The script of an interpreter: its first argument that is not a flag, if that names a file.
    fn script(&self, entry: &mut Entry) -> Result<Vec<PathBuf>> {
        // An interpreter may itself be a script, as pyenv's shims are.
        let runs_scripts =
            sandbox::is_interpreter(entry.file.as_ref()) || script::first_line(entry.file.as_ref()).is_none();
        let (folder, mut scripts) = (entry.workdir.as_ref().unwrap_or(&self.at.folder), Vec::new());
        for args in entry.args_new.iter_mut().chain(&mut entry.args_resume).filter(|_| runs_scripts) {
            let is_option = |&at: &usize| args[at].starts_with('-') || at > 0 && TAKE_VALUES.contains(&&*args[at - 1]);
            let first = (0..args.len()).find(|at| !is_option(at)).map(|at| &mut args[at]);
            if let Some(arg) = first.filter(|arg| folder.join(&**arg).is_file()) {
                let script: PathBuf = folder.join(&*arg).components().collect();
                self.check_visible("script", &script)?;
                *arg = script.to_string_lossy().into();
                scripts.push(script);
            }
        }
        Ok(scripts)
    }

    pub fn seal(&self, mut entry: Entry) -> Result<SealedEngine> {
        entry.check()?;
        check_unmasked(entry.env.iter().flatten())?;
        if let Some(workdir) = &mut entry.workdir {
            *workdir = self.at.folder.join(&*workdir).components().collect();
            if !workdir.is_dir() {
                let error = Error::failed(format!("the engine's workdir {} is not a folder", workdir.display()));
                return Err(error.hint("create it, or correct its path; `~` and variables are not expanded"));
            }
            self.check_visible("workdir", workdir)?;
        }
        let mut files = vec![self.locate("file", &mut entry.file)?];
        files.extend(entry.wrapper.as_mut().map(|wrapper| self.locate("wrapper", wrapper)).transpose()?);
        files.extend(self.script(&mut entry)?);
        // The system's own commands change with its updates, so only those given by path are pinned.
        let commands = entry.commands()?.into_iter().flatten().map(|mut words| PathBuf::from(words.swap_remove(0)));
        files.extend(
            commands.filter(|path| path.is_absolute() && !["/usr", "/bin"].iter().any(|it| path.starts_with(it))),
        );
        let digest = |path: PathBuf| Ok((path.clone(), self.shared.digests.of(&path).cannot("seal the engine")?));
        Ok(SealedEngine { digests: files.into_iter().map(digest).collect::<Result<_>>()?, entry })
    }
}

pub fn check_unmasked<'a>(mut values: impl Iterator<Item = (&'a String, &'a String)>) -> Result<()> {
    values.find(|(_, value)| *value == MASKED_SECRET).map_or(Ok(()), |(name, _)| {
        let error = Error::failed(format!("the value of {} was hidden when it was exported", excerpt(name)));
        Err(error.hint("fill it in, or export with --plaintext"))
    })
}

/// What will probably make a sealed entry's turns go wrong. Blocks.
pub fn warnings(entry: &Entry) -> Vec<String> {
    let misspelt = misspelt_placeholders(entry).into_iter();
    let mut warnings: Vec<_> =
        misspelt.map(|(given, meant)| format!("{given} is not a placeholder (did you mean {meant}?)")).collect();
    for program in entry.wrapper.iter().chain([&entry.file]) {
        if script::first_line(program.as_ref()).is_some_and(|line| line.ends_with('\r')) {
            warnings.push(format!("{program} {}", script::CRLF));
        }
    }
    let started = entry.wrapper.as_ref().unwrap_or(&entry.file);
    if sandbox::find_program(started, &Env::default()).is_none() {
        warnings.push(format!("{started} is not executable; run `chmod +x` on it"));
    }
    warnings
}

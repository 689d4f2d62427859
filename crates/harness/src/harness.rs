use std::path::{Path, PathBuf};

use ostler_core::{Context, Error, Result};

use crate::{
    MANIFEST, Problem, Problems, checker,
    code::{Cause, Runner, Setting},
    exports::{Exports, Role},
    manifest::{Manifest, Roles},
    tree::Tree,
};

/// A folder with an `adapter.yaml`: a template, or what was trained from one.
#[derive(Clone, Debug)]
pub struct Harness {
    /// Absolute. Its code runs from here.
    pub folder: PathBuf,
    pub tree: Tree,
    pub manifest: Manifest,
    pub exports: Exports,
}

impl Harness {
    /// Applies every rule that needs no code to be run.
    pub fn read(folder: &Path) -> Result<Self> {
        Self::admit(folder, Self::inspect(folder, None)?)
    }

    /// As `read`, and also loads the tools and roles and runs the checker.
    pub fn checked(folder: &Path, setting: &Setting) -> Result<Self> {
        Self::admit(folder, Self::inspect(folder, Some(setting))?)
    }

    fn admit(folder: &Path, (harness, problems): (Option<Self>, Vec<Problem>)) -> Result<Self> {
        harness.filter(|_| problems.is_empty()).ok_or_else(|| {
            let headline = format!("the harness in {} fails its check", folder.display());
            Problem::refuse(headline, problems.into_iter().map(|problem| problem.under(folder)))
        })
    }

    /// As much of the harness as can be read, and all that is wrong with it. Code is run only if there is a `setting`.
    pub fn inspect(folder: &Path, setting: Option<&Setting>) -> Result<(Option<Self>, Vec<Problem>)> {
        let is_manifest = folder.file_name().is_some_and(|name| name == MANIFEST) && folder.is_file();
        if is_manifest || (folder.is_dir() && folder.join(MANIFEST).symlink_metadata().is_err()) {
            let missing = Error::failed(format!("{} is not a folder that holds {MANIFEST}", folder.display()));
            let near = ["harness", "checkout"]
                .map(|name| folder.join(name))
                .into_iter()
                .find(|near| near.join(MANIFEST).exists());
            return Err(match near {
                Some(near) => missing.hint(format!("did you mean {}?", near.display())),
                None => missing.hint("give a harness's folder, or make one with `ostler harness init DIR`"),
            });
        }
        let (tree, unread) = Tree::read(folder)?;
        // Code would follow the links that were left out.
        let setting = setting.filter(|_| unread.is_empty());
        let mut problems = Problems(unread);
        let Some(manifest) = Manifest::read(&tree, &mut problems) else { return Ok((None, tidy(problems))) };
        manifest.structure.check(&tree, &tree, &tree, &mut problems);
        let exports = Exports::read(&manifest, &tree, &mut problems);
        let folder = fs_err::canonicalize(folder).cannot("read the harness")?;
        let mut harness = Self { folder, tree, manifest, exports };
        if let Some(setting) = setting {
            let runner = Runner::resident(&harness.folder, setting.clone())?;
            if let Some(code) = &harness.manifest.check {
                problems.0.extend(checker::run(code, &runner, &harness.folder).unwrap_or_else(|crash| vec![crash]));
            }
            harness.exports.roles.extend(harness.load_code(&harness.tree, &runner, &mut problems)?);
        }
        Ok((Some(harness), tidy(problems)))
    }

    /// Loads every tool, and returns the roles that come from code.
    fn load_code(&self, tree: &Tree, runner: &Runner, problems: &mut Problems) -> Result<Vec<Role>> {
        for tool in self.manifest.tools.iter().chain(&self.manifest.evolver_tools) {
            match runner.load(&tool.code) {
                Ok(()) => {}
                Err(failure) if failure.cause == Cause::Cancelled => return Err(Error::failed(failure)),
                Err(failure) => {
                    let problem = failure.problem(&tool.code, &format!("the tool {} does not load: ", tool.name));
                    problems.add(if problem.path.is_empty() {
                        Problem { path: MANIFEST.into(), ..problem }
                    } else {
                        problem
                    });
                }
            }
        }
        let Some(Roles::Code(code)) = &self.manifest.roles else { return Ok(Vec::new()) };
        Ok(problems.keep(Role::from_code(code, tree, runner)).unwrap_or_default())
    }

    /// The structure rules, on a candidate that was made from `parent`. No code is run, and every problem names a file.
    pub fn fit(&self, parent: &Tree, candidate: &Tree) -> Vec<Problem> {
        let mut problems = Problems::default();
        self.manifest.structure.check(&self.tree, parent, candidate, &mut problems);
        Exports::read(&self.manifest, candidate, &mut problems);
        tidy(problems)
    }

    /// Whether the candidate's tools or roles could run something that the template does not hold.
    pub fn has_new_code(&self, candidate: &Tree) -> bool {
        let runs_code = !self.manifest.tools.is_empty() || matches!(self.manifest.roles, Some(Roles::Code(_)));
        let differs = |path: &String| !path.ends_with(".md") && self.tree.get(path) != candidate.get(path);
        runs_code && self.tree.keys().chain(candidate.keys()).any(differs)
    }

    /// Runs this template's checker on a candidate that fits, and loads the candidate's code if it has any new.
    /// A checker that crashes is an error, not a problem of the candidate's.
    pub fn vet(&self, candidate: &Tree, setting: &Setting) -> Result<Vec<Problem>> {
        let loads = self.has_new_code(candidate) || matches!(self.manifest.roles, Some(Roles::Code(_)));
        if self.manifest.check.is_none() && !loads {
            return Ok(Vec::new());
        }
        let scratch = tempfile::tempdir().cannot("make a folder for the candidate")?;
        let folder = fs_err::canonicalize(scratch.path()).cannot("make a folder for the candidate")?;
        candidate.write(&folder)?;
        let mut setting = setting.clone();
        setting.sandbox.iter_mut().for_each(|sandbox| sandbox.read.push(folder.clone()));
        let mut problems = Problems::default();
        if let Some(code) = &self.manifest.check {
            let found = checker::run(code, &Runner::new(&self.folder, setting.clone())?, &folder);
            problems.0 = found.map_err(|crash| crash.under(&self.folder))?;
        }
        if loads {
            self.load_code(candidate, &Runner::resident(&folder, setting)?, &mut problems)?;
        }
        Ok(tidy(problems))
    }

    /// A candidate that has passed `fit` and `vet`, ready to deploy without writing it out or checking it again.
    /// `setting` is used only for roles that come from code.
    pub fn with(&self, candidate: &Tree, setting: &Setting) -> Result<Self> {
        let mut exports = Exports::read(&self.manifest, candidate, &mut Problems::default());
        if let Some(Roles::Code(code)) = &self.manifest.roles {
            let folder = tempfile::tempdir().cannot("make a folder for the candidate")?;
            candidate.write(folder.path())?;
            exports.roles = Role::from_code(code, candidate, &Runner::new(folder.path(), setting.clone())?)?;
        }
        Ok(Self { folder: self.folder.clone(), tree: candidate.clone(), manifest: self.manifest.clone(), exports })
    }
}

/// In the order of the files, each once.
fn tidy(Problems(mut problems): Problems) -> Vec<Problem> {
    problems.sort_by(|a, b| (&a.path, a.line, &a.problem).cmp(&(&b.path, b.line, &b.problem)));
    problems.dedup();
    problems
}

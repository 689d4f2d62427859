//! The skills and roles in a harness's files.

use std::collections::HashSet;

use ostler_core::text::excerpt;
use serde::Deserialize;

use crate::{
    CONTEXT, MANIFEST, Problem, Problems,
    code::{Code, Request, Runner},
    manifest::{self, Manifest, Roles},
    text,
    tree::Tree,
};

/// What starts the lines that fence a deployed block.
pub(crate) const MARKER: &str = "<!-- ostler:";

#[derive(Clone, Debug)]
pub struct Skill {
    /// The name of its folder.
    pub name: String,
    pub description: String,
    pub body: String,
}

#[derive(Clone, Debug)]
pub struct Role {
    pub name: String,
    pub description: String,
    pub body: String,
}

/// All that an agent is given, tools aside.
#[derive(Clone, Debug, Default)]
pub struct Exports {
    /// Empty unless it is exported.
    pub context: String,
    pub skills: Vec<Skill>,
    pub roles: Vec<Role>,
}

impl Exports {
    /// Runs no code, so roles that come from an entrypoint are left out.
    pub fn read(manifest: &Manifest, tree: &Tree, problems: &mut Problems) -> Self {
        let context = problems.keep(context(tree)).filter(|_| manifest.context).unwrap_or_default();
        let mut exports = Self { context, ..Self::default() };
        if let Some(folder) = &manifest.skills {
            exports.skills = tree.below(folder).filter_map(|(rest, _)| skill(tree, folder, rest, problems)).collect();
        }
        if let Some(Roles::Folder(folder)) = &manifest.roles {
            let mut names = HashSet::new();
            for (rest, file) in tree.below(folder).filter(|(rest, _)| rest.ends_with(".md") && !rest.contains('/')) {
                let path = format!("{folder}/{rest}");
                let Some((matter, body)) = problems.keep(text::front_matter(&path, &file.bytes)) else { continue };
                let Some((name, description)) = text::heading(&matter, problems) else { continue };
                let role = Role { name, description, body }.admit(&mut names);
                exports
                    .roles
                    .extend(problems.keep(role.map_err(|why| matter.get("name").unwrap_or(&matter).problem(why))));
            }
        }
        exports
    }
}

fn context(tree: &Tree) -> Result<String, Problem> {
    let file = tree.get(CONTEXT).ok_or_else(|| Problem::new(CONTEXT, "is missing; every harness has one"))?;
    let text = text::decode(CONTEXT, &file.bytes)?;
    match text.lines().position(|line| line.trim_start().starts_with(MARKER)) {
        None => Ok(text),
        Some(index) => {
            Err(Problem::new(CONTEXT, "holds a marker that deploy uses; remove the line").at(index as u64 + 1))
        }
    }
}

fn skill(tree: &Tree, folder: &str, rest: &str, problems: &mut Problems) -> Option<Skill> {
    let path = format!("{folder}/{rest}");
    let (name, file) = rest.split_once('/').unwrap_or(("", rest));
    if !file.eq_ignore_ascii_case("SKILL.md") {
        return None;
    }
    if name.is_empty() || file != "SKILL.md" {
        problems
            .add(Problem::new(&path, format!("would be ignored: a skill is at {folder}/NAME/SKILL.md, in capitals")));
        return None;
    }
    let (matter, body) = problems.keep(text::front_matter(&path, &tree[&path].bytes))?;
    let (_, description) = text::heading(&matter, problems)?;
    Some(Skill { name: name.into(), description, body })
}

impl Role {
    /// A name becomes a file's, and hosts differ on `-` and `_`.
    fn admit(self, names: &mut HashSet<String>) -> Result<Self, String> {
        if !manifest::is_name(&self.name, "-_") {
            return Err(format!("the role's name '{}' must be of a-z, 0-9, - and _", excerpt(&self.name)));
        }
        if !names.insert(self.name.replace('_', "-")) {
            return Err(format!("there are two roles named {}", self.name));
        }
        if self.body.trim().is_empty() { Err(format!("the role {} has no instructions", self.name)) } else { Ok(self) }
    }

    pub(crate) fn from_code(code: &Code, tree: &Tree, runner: &Runner) -> Result<Vec<Self>, Problem> {
        #[derive(Deserialize)]
        struct Given {
            name: String,
            description: String,
            body: Option<String>,
            instructions: Option<String>,
        }
        let wrong = |why: String| Problem::new(code.file().unwrap_or(MANIFEST), why);
        let given = runner.call(code, &Request::default()).map_err(|failure| failure.problem(code, ""))?;
        let given: Vec<Given> = serde_json::from_value(given)
            .map_err(|error| wrong(format!("{code} must return a list of roles: {error}")))?;
        let mut names = HashSet::new();
        let role = |Given { name, description, body, instructions }| {
            let body = match instructions {
                None => body.unwrap_or_default(),
                Some(path) => {
                    let path = runner.relative(&path);
                    let file =
                        tree.get(&path).ok_or_else(|| wrong(format!("{path} is not a file inside the harness")))?;
                    text::decode(&path, &file.bytes)?
                }
            };
            Self { name, description, body }.admit(&mut names).map_err(wrong)
        };
        given.into_iter().map(role).collect()
    }
}

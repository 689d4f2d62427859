//! `adapter.yaml`.

use std::collections::HashSet;

use ostler_core::text::{excerpt, nearest};
use serde::Serialize;
use serde_json::Value;

use crate::{
    CONTEXT, MANIFEST, Problem, Problems,
    code::Code,
    structure::Structure,
    tool::Tool,
    tree::{self, Tree},
    yaml::Node,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Identity {
    pub id: String,
    pub version: String,
    pub name: String,
}

#[derive(Clone, Debug)]
pub enum Roles {
    Folder(String),
    Code(Code),
}

#[derive(Clone, Debug, Default)]
pub struct Manifest {
    pub template: Identity,
    /// Whether `ADAPTER.md` is exported.
    pub context: bool,
    pub skills: Option<String>,
    pub roles: Option<Roles>,
    pub tools: Vec<Tool>,
    pub structure: Structure,
    pub check: Option<Code>,
    pub evolver_tools: Vec<Tool>,
    /// The five sections that every harness trained from a template shares with it, as values.
    pub sections: Value,
}

const SECTIONS: [&str; 6] = ["template", "exports", "structure", "check", "evolver_tools", "origin"];

impl Manifest {
    /// What is wrong is left out and added to `problems`. `None` when not even the structure could be read.
    pub(crate) fn read(tree: &Tree, problems: &mut Problems) -> Option<Self> {
        let missing = || Problem::new(MANIFEST, "is missing; `ostler harness init DIR` writes one to start from");
        let file = tree.get(MANIFEST).ok_or_else(missing);
        let root = problems.keep(file.and_then(|file| Node::parse(MANIFEST, &file.bytes)))?;
        problems.keep(root.entries())?;
        problems.only(&root, &SECTIONS);
        root.get("origin").inspect(|origin| problems.only(origin, &["template", "version"]));
        let section = |name: &&str| (name.to_string(), root.get(name).map_or(Value::Null, Node::json));
        let mut manifest = Self { sections: SECTIONS[..5].iter().map(section).collect(), ..Self::default() };
        if let Some(template) = problems.keep(root.require("template")) {
            manifest.template = identity(template, problems);
        }
        if let Some(exports) = problems.keep(root.require("exports")) {
            manifest.read_exports(exports, tree, problems);
        }
        manifest.check = root.get("check").and_then(|check| problems.keep(own_code(check, tree)));
        manifest.evolver_tools = tools(&root, "evolver_tools", tree, problems);
        manifest.structure = Structure::read(problems.keep(root.require("structure"))?, problems);
        for (key, file) in [("skills", "name/SKILL.md"), ("agents", "name.md")] {
            let folder = root.get("exports").and_then(|exports| exports.get(key));
            problems.0.extend(folder.and_then(|folder| misspelt(folder, file, tree, &manifest.structure)));
        }
        Some(manifest)
    }

    fn read_exports(&mut self, node: &Node, tree: &Tree, problems: &mut Problems) {
        problems.only(node, &["context", "skills", "agents", "tools", "reactions", "concurrent_tool_calls"]);
        if let Some(context) = node.get("context") {
            self.context = true;
            if context.json() != CONTEXT {
                problems.add(context.problem(format!("must be {CONTEXT}")));
            }
        }
        self.skills = node.get("skills").and_then(|skills| problems.keep(folder(skills, tree)));
        self.roles = node.get("agents").and_then(|agents| {
            if !agents.is_map() {
                return problems.keep(folder(agents, tree)).map(Roles::Folder);
            }
            problems.only(agents, &["entrypoint"]);
            problems.keep(agents.require("entrypoint").and_then(|code| own_code(code, tree))).map(Roles::Code)
        });
        self.tools = tools(node, "tools", tree, problems);
        problems.optional::<bool>(node, "concurrent_tool_calls");
    }
}

/// A lower-case letter, then at most 63 lower-case letters, digits or `joiners`.
pub(crate) fn is_name(name: &str, joiners: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || joiners.contains(c);
    name.len() <= 64 && name.starts_with(|c: char| c.is_ascii_lowercase()) && name.chars().all(allowed)
}

pub(crate) fn name(node: &Node, joiners: &str) -> Result<String, Problem> {
    let name = node.text()?;
    if is_name(&name, joiners) {
        return Ok(name);
    }
    let rule = format!("start with a lower-case letter, and have at most 64 of a-z, 0-9 and {joiners}");
    Err(node.problem(format!("'{}' must {rule}", excerpt(&name))))
}

fn identity(node: &Node, problems: &mut Problems) -> Identity {
    problems.only(node, &["id", "version", "contract", "name"]);
    let id = problems.keep(node.require("id").and_then(|id| name(id, "-"))).unwrap_or_default();
    Identity {
        version: problems.keep(node.require("version").and_then(Node::text)).unwrap_or_default(),
        name: node.get("name").and_then(|name| problems.keep(name.text())).unwrap_or_else(|| id.clone()),
        id,
    }
}

/// The folder need not exist: git keeps no empty one, and a learner may make it.
fn folder(node: &Node, tree: &Tree) -> Result<String, Problem> {
    let text = node.text()?;
    match text.trim_start_matches("./").trim_end_matches('/') {
        path if !tree::is_inside(path) => Err(node.problem("is not a plain path inside the harness")),
        path if tree.contains_key(path) => Err(node.problem("is a file, and must be a folder")),
        path => Ok(path.into()),
    }
}

/// A folder that has no files and can be given none, beside one with nearly its name.
fn misspelt(node: &Node, file: &str, tree: &Tree, structure: &Structure) -> Option<Problem> {
    let folder = folder(node, tree).ok().filter(|folder| tree.below(folder).next().is_none())?;
    let folders = tree.keys().flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
    let meant = nearest(&folder, folders).filter(|_| structure.rule(&format!("{folder}/{file}")).is_none())?;
    Some(node.problem(format!("there is no folder {folder}; did you mean '{meant}'?")))
}

fn own_code(node: &Node, tree: &Tree) -> Result<Code, Problem> {
    let code = Code::read(node)?;
    match &code {
        Code::Python { file, .. } if !tree.contains_key(file) => {
            Err(node.problem(format!("{} is not a file inside the harness", excerpt(file))))
        }
        Code::Command(words) if words.iter().any(|word| word.split('/').any(|part| part == "..")) => {
            Err(node.problem("leaves the harness through `..`"))
        }
        _ => Ok(code),
    }
}

fn tools(node: &Node, key: &str, tree: &Tree, problems: &mut Problems) -> Vec<Tool> {
    let mut names = HashSet::new();
    let declarations = problems.items(node, key);
    let read = |declaration| {
        let tool = Tool::read(declaration, |code| own_code(code, tree), problems)?;
        if !names.insert(tool.name.clone()) {
            problems.add(declaration.problem(format!("there are two tools named {}", tool.name)));
        }
        Some(tool)
    };
    declarations.iter().filter_map(read).collect()
}

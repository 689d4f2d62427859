//! The built-in learner's request to a model, and the reading of its reply.

use std::collections::HashMap;

use ostler_harness::{
    CONTEXT, Problem,
    manifest::Manifest,
    text,
    tree::{File, Tree},
};

use crate::{edit, tasks::Tasks};

/// Of the files that are shown, together.
const MOST_BYTES: usize = 200_000;
const WRITE: &str = "=== FILE: ";
const DELETE: &str = "=== DELETE: ";

pub fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(3.max(longest + 1));
    format!("{fence}\n{}\n{fence}\n", text.trim_end_matches('\n'))
}

/// The learnable text files that fit, the context first.
fn shown<'a>(manifest: &Manifest, tree: &'a Tree) -> Vec<(&'a str, String)> {
    let learnable = tree.iter().filter(|(path, _)| manifest.structure.rule(path).is_some());
    let mut files: Vec<_> =
        learnable.filter_map(|(path, it)| Some((&**path, text::decode(path, &it.bytes).ok()?))).collect();
    files.sort_by_key(|file| file.0 != CONTEXT);
    let mut room = MOST_BYTES;
    files.retain(|(_, text)| room.checked_sub(text.len()).inspect(|&left| room = left).is_some());
    files
}

pub fn prompt(manifest: &Manifest, tree: &Tree, lesson: &str) -> String {
    let files = shown(manifest, tree);
    let listed: String = files.iter().map(|(path, text)| format!("{WRITE}{path} ===\n{}\n", fenced(text))).collect();
    let format = match &manifest.structure.learnable[..] {
        [only] if files.len() == 1 && only.path.text == files[0].0 => {
            "Reply with the whole new text in one fenced block.".into()
        }
        _ => format!(
            "For each file that you change or add, reply with a line `{WRITE}path ===` and then its whole new text in a \
             fenced block. To remove a file, reply with a line `{DELETE}path ===`."
        ),
    };
    format!(
        "You improve the instructions that an AI agent works from. They are now:\n\n{listed}{lesson}\n## Your reply\n\n\
         Work out why the agent fell short, and change the instructions so that it does well on all tasks of this kind. \
         State general rules and facts; do not copy a task or its id. Reword or remove advice that is wrong, unclear or \
         repeated. Keep every other line as it is, since tasks that you cannot see depend on it. {format}\n"
    )
}

/// What lies between the first fence and the last, so that the text may hold fences of its own.
fn unfenced(lines: &[&str]) -> Option<Result<String, String>> {
    let first = lines.iter().position(|line| line.trim_start().starts_with("```"))?;
    let closes = |line: &&str| line.trim().len() >= 3 && line.trim().chars().all(|c| c == '`');
    let length =
        lines[first + 1..].iter().rposition(closes).ok_or("a fenced block in the reply is never closed".into());
    Some(length.map(|length| lines[first + 1..][..length].join("\n")))
}

/// The edited tree, and the paths that could not be written.
pub fn apply(manifest: &Manifest, tree: &Tree, reply: &str) -> Result<(Tree, Vec<Problem>), String> {
    let reply =
        reply.strip_prefix("<think>").and_then(|rest| rest.split_once("</think>")).map_or(reply, |parts| parts.1);
    if reply.trim().is_empty() {
        return Err("the model's reply is empty".into());
    }
    let lines: Vec<_> = reply.lines().collect();
    let marked = |line: &str, mark| Some(line.trim().strip_prefix(mark)?.strip_suffix("===")?.trim().to_string());
    let sections: Vec<_> = lines.chunk_by(|_, next| marked(next, WRITE).or(marked(next, DELETE)).is_none()).collect();
    let (mut edited, mut problems) = (tree.clone(), Vec::new());
    for section in &sections {
        if let Some(path) = marked(section[0], DELETE) {
            edited.remove(&path);
            continue;
        }
        let (path, body) = match marked(section[0], WRITE) {
            Some(path) => (path, &section[1..]),
            None if sections.len() > 1 => continue,
            None => (shown(manifest, tree).first().ok_or("the reply names no file")?.0.into(), *section),
        };
        let (text, old) = (unfenced(body).unwrap_or_else(|| Ok(body.join("\n")))?, tree.get(&path));
        let before = old.map(|old| String::from_utf8_lossy(&old.bytes)).unwrap_or_default();
        if old.is_none() || !before.trim_start_matches(text::BOM).trim().lines().eq(text.trim().lines()) {
            let text = format!("{}\n", text.trim_matches('\n'));
            let file = File::new(if before.contains("\r\n") { text.replace('\n', "\r\n") } else { text });
            problems
                .extend(edited.insert(&path, File { executable: old.is_some_and(|old| old.executable), ..file }).err());
        }
    }
    Ok((edited, problems))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).map(|word| word.trim_matches(['-', '_']))
}

/// Ids that the agent can see, and that can mean nothing but one training task.
pub struct Labels(HashMap<String, usize>);

impl Labels {
    pub fn of(tasks: &Tasks) -> Self {
        let train = || tasks.train.iter().map(|&place| (place, &tasks.all[place]));
        let prompt = |place: usize| tasks.all[place].text("prompt").unwrap_or_default();
        let is_code = |id: &str| id.contains(char::is_alphabetic) && id.contains(|c: char| c.is_ascii_digit());
        let visible =
            train().filter(|(place, task)| is_code(&task.id) && words(&prompt(*place)).any(|it| it == task.id));
        let mut labels: HashMap<_, _> = visible.map(|(place, task)| (task.id.clone(), place)).collect();
        for (place, _) in train() {
            for word in words(&prompt(place)) {
                if labels.get(word).is_some_and(|&owner| owner != place) {
                    labels.remove(word);
                }
            }
        }
        Self(labels)
    }

    /// A line about one task helps with no other.
    pub fn forget(&self, from: &Tree, to: &Tree) -> Tree {
        edit::without_new_lines(from, to, |line| words(line).any(|word| self.0.contains_key(word)))
    }
}

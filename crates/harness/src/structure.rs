//! Which files a learner may change, and within what limits.

use std::collections::BTreeSet;

use ostler_core::text::grouped;
use regex::Regex;

use crate::{
    CARD, MANIFEST, Problem, Problems, text,
    tree::{self, File, Tree},
    yaml::Node,
};

const MOST_PATTERNS: usize = 500;

#[derive(Clone, Debug)]
pub struct Pattern {
    pub text: String,
    regex: Regex,
}

impl Pattern {
    /// `*` and `?` stop at a slash and `**` does not. A pattern that matches a folder matches all below it.
    fn read(node: &Node) -> Result<Self, Problem> {
        let text = node.text()?;
        let mut rest = text.trim_start_matches("./").trim_end_matches('/');
        if !tree::is_inside(rest) {
            return Err(node.problem("is not a plain path inside the harness"));
        }
        let mut regex = String::from("^");
        while let Some(next) = rest.chars().next() {
            let wildcards = [("**/", "(?:.*/)?"), ("**", ".*"), ("*", "[^/]*"), ("?", "[^/]")];
            let wildcard = wildcards.into_iter().find(|(sign, _)| rest.starts_with(sign));
            let length = wildcard.map_or(next.len_utf8(), |(sign, _)| sign.len());
            regex += &wildcard.map_or_else(|| regex::escape(&rest[..length]), |(_, meaning)| meaning.into());
            rest = &rest[length..];
        }
        let regex = Regex::new(&(regex + "(?:/|$)")).map_err(|_| node.problem("is too long a pattern"))?;
        Ok(Self { text, regex })
    }

    pub fn matches(&self, path: &str) -> bool {
        self.regex.is_match(path)
    }
}

#[derive(Clone, Debug)]
pub struct Learnable {
    pub path: Pattern,
    pub text: bool,
    pub max_bytes: Option<u64>,
    pub max_files: Option<u64>,
    pub frontmatter: Option<Vec<String>>,
}

impl Learnable {
    fn read(node: &Node, problems: &mut Problems) -> Option<Self> {
        let path = if node.is_map() {
            problems.only(node, &["path", "format"]);
            node.require("path").and_then(Pattern::read)
        } else {
            Pattern::read(node)
        };
        let format = node.get("format");
        format.inspect(|format| problems.only(format, &["text", "max_bytes", "max_files", "frontmatter"]));
        Some(Self {
            text: format.and_then(|format| problems.optional(format, "text")).unwrap_or(false),
            max_bytes: format.and_then(|format| problems.optional(format, "max_bytes")),
            max_files: format.and_then(|format| problems.optional(format, "max_files")),
            frontmatter: format.and_then(|format| problems.optional(format, "frontmatter")),
            path: problems.keep(path)?,
        })
    }

    fn check(&self, path: &str, file: &File, problems: &mut Problems) {
        let size = file.bytes.len() as u64;
        if let Some(most) = self.max_bytes.filter(|&most| size > most) {
            let problem =
                Problem::new(path, format!("has {} bytes, and max_bytes is {}", grouped(size), grouped(most)));
            problems.add(problem.at(text::line_at(&file.bytes, most as usize)));
        }
        if let Some(keys) = &self.frontmatter {
            if let Some((matter, _)) = problems.keep(text::front_matter(path, &file.bytes)) {
                problems.0.extend(keys.iter().filter_map(|key| matter.require(key).err()));
            }
        } else if self.text {
            problems.keep(text::utf8(path, &file.bytes));
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Structure {
    pub learnable: Vec<Learnable>,
    pub fixed: Vec<Pattern>,
}

impl Structure {
    pub(crate) fn read(node: &Node, problems: &mut Problems) -> Self {
        problems.only(node, &["learnable", "fixed"]);
        let (learnable, fixed) = (problems.items(node, "learnable"), problems.items(node, "fixed"));
        if learnable.len() + fixed.len() > MOST_PATTERNS {
            problems.add(node.problem(format!("has more than {MOST_PATTERNS} patterns")));
            return Self::default();
        }
        Self {
            learnable: learnable.iter().filter_map(|entry| Learnable::read(entry, problems)).collect(),
            fixed: fixed.iter().filter_map(|entry| problems.keep(Pattern::read(entry))).collect(),
        }
    }

    pub fn is_fixed(&self, path: &str) -> bool {
        path == MANIFEST || self.fixed.iter().any(|pattern| pattern.matches(path))
    }

    /// The limits on a file, if a learner may change it. Fixed beats learnable, and the first match counts.
    pub fn rule(&self, path: &str) -> Option<&Learnable> {
        self.rule_index(path).map(|index| &self.learnable[index])
    }

    fn rule_index(&self, path: &str) -> Option<usize> {
        let open = path != CARD && !self.is_fixed(path);
        self.learnable.iter().position(|rule| open && rule.path.matches(path))
    }

    /// Each problem names one file, so that putting back `parent`'s version of those files is the smallest repair.
    pub(crate) fn check(&self, template: &Tree, parent: &Tree, candidate: &Tree, problems: &mut Problems) {
        let mut counted = vec![Vec::new(); self.learnable.len()];
        for path in template.keys().chain(candidate.keys()).filter(|&path| path != CARD).collect::<BTreeSet<_>>() {
            match (template.get(path), candidate.get(path)) {
                (shipped, now) if self.is_fixed(path) => problems.0.extend(change(path, shipped, now)),
                (_, None) => {}
                (_, Some(file)) => match self.rule_index(path) {
                    Some(index) => {
                        self.learnable[index].check(path, file, problems);
                        counted[index].push(path);
                    }
                    None => problems.add(Problem::new(
                        path,
                        format!(
                            "is neither learnable nor fixed; list it under `structure` in {MANIFEST}, or remove it"
                        ),
                    )),
                },
            }
        }
        for (rule, mut paths) in self.learnable.iter().zip(counted) {
            let Some(most) = rule.max_files else { continue };
            paths.sort_by_key(|&path| !parent.contains_key(path));
            let surplus = format!("makes {} files under {}, and max_files is {most}", paths.len(), rule.path.text);
            problems.0.extend(paths.iter().skip(most as usize).map(|path| Problem::new(path, &surplus)));
        }
    }
}

fn change(path: &str, shipped: Option<&File>, now: Option<&File>) -> Option<Problem> {
    match (shipped, now) {
        _ if shipped == now => None,
        (Some(shipped), Some(now)) => {
            let same = shipped.bytes.iter().zip(now.bytes.iter()).take_while(|(old, new)| old == new).count();
            Some(Problem::new(path, "is fixed, and was changed").at(text::line_at(&now.bytes, same)))
        }
        (_, None) => Some(Problem::new(path, "is fixed, and was removed")),
        (None, _) => Some(Problem::new(path, "is new, in a place that is fixed")),
    }
}

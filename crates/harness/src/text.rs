//! Text files as people save them.

pub use ostler_core::text::{BOM, line_at};

use crate::{Problem, Problems, yaml::Node};

/// The bytes as they are, if they are UTF-8.
pub fn utf8<'a>(path: &str, bytes: &'a [u8]) -> Result<&'a str, Problem> {
    ostler_core::text::utf8(bytes).map_err(|(line, why)| Problem::new(path, why).at(line))
}

/// The text with no byte order mark, and LF for line ends.
pub fn decode(path: &str, bytes: &[u8]) -> Result<String, Problem> {
    Ok(utf8(path, bytes)?.trim_start_matches(BOM).replace("\r\n", "\n").replace('\r', "\n"))
}

/// The YAML between two `---` lines atop a Markdown file, and the text below.
pub fn front_matter(path: &str, bytes: &[u8]) -> Result<(Node, String), Problem> {
    let text = decode(path, bytes)?;
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let is_rule = |line: &&str| line.trim_end() == "---";
    if !lines.first().is_some_and(is_rule) {
        return Err(Problem::new(path, "has no front matter; start it with YAML between two `---` lines").at(1));
    }
    let unclosed = || Problem::new(path, "the front matter has no closing `---` line").at(1);
    let end = lines[1..].iter().position(is_rule).ok_or_else(unclosed)? + 1;
    let matter = Node::parse(path, lines[..end].concat().as_bytes())?;
    matter.entries()?;
    Ok((matter, lines[end + 1..].concat()))
}

/// The `name` and `description` that skills and roles have.
pub(crate) fn heading(matter: &Node, problems: &mut Problems) -> Option<(String, String)> {
    let [name, description] =
        ["name", "description"].map(|key| problems.keep(matter.require(key).and_then(Node::text)));
    name.zip(description)
}

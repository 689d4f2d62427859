//! The part of a file that a harness owns. Every other byte stays as it is.

use std::{fmt, ops::Range};

use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstObject, CstRootNode},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Problem,
    exports::MARKER,
    text::{self, BOM},
    tree::File,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Slot {
    File,
    /// The lines between the markers of a harness's id.
    Markdown(String),
    Toml(String),
    Json {
        section: String,
        name: String,
    },
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File => f.write_str("the file"),
            Self::Markdown(id) | Self::Toml(id) => write!(f, "the block for {id}"),
            Self::Json { section, name } => write!(f, "the entry {section}.{name}"),
        }
    }
}

impl Slot {
    pub fn is_marked(&self) -> bool {
        matches!(self, Self::Markdown(_) | Self::Toml(_))
    }

    pub fn get(&self, path: &str, file: &File) -> Result<Option<File>, Problem> {
        if *self == Self::File {
            return Ok(Some(file.clone()));
        }
        let text = text::utf8(path, &file.bytes)?.trim_start_matches(BOM);
        if let Self::Json { section, name } = self {
            let entry = parse_json(path, text)?.1.object_value(section).and_then(|section| section.get(name));
            return Ok(entry.and_then(|entry| entry.to_serde_value()).map(|value| File::new(value.to_string())));
        }
        Ok(self.find(path, text)?.map(|block| {
            let lines: Vec<_> = text[block].lines().collect();
            File::new(lines[1..lines.len() - 1].join("\n").trim_matches('\n'))
        }))
    }

    /// The file with `content` in this slot, or with the slot removed.
    pub fn put(&self, path: &str, file: Option<&File>, content: Option<&File>) -> Result<Option<File>, Problem> {
        if *self == Self::File {
            return Ok(content.cloned());
        }
        let whole = file.map_or(Ok(""), |file| text::utf8(path, &file.bytes))?;
        let text = whole.trim_start_matches(BOM);
        let content = content.map(|content| text::utf8(path, &content.bytes)).transpose()?;
        let edited = match self {
            Self::Json { section, name } => put_json(path, text, section, name, content)?,
            _ => self.put_block(path, text, content)?,
        };
        if let (Self::Toml(_), Some(_)) = (self, content) {
            check_toml(path, text, "is not valid TOML")?;
            check_toml(path, &edited, "has an entry of its own in the way")
                .map_err(|problem| Problem { line: None, ..problem })?;
        }
        Ok(Some(File::new([&whole[..whole.len() - text.len()], &edited].concat())))
    }

    fn markers(&self) -> [String; 2] {
        ["start", "end"].map(|side| match self {
            Self::Markdown(id) => format!("{MARKER}{id}:{side} -->"),
            Self::Toml(id) => format!("# ostler:{id}:{side}"),
            Self::File | Self::Json { .. } => unreachable!("only blocks have markers"),
        })
    }

    /// From the start of the first marker's line to the end of the second's, without its line end.
    fn find(&self, path: &str, text: &str) -> Result<Option<Range<usize>>, Problem> {
        let [start, end] = self.markers();
        let (mut marks, mut offset) = (Vec::new(), 0);
        for line in text.split_inclusive('\n') {
            if line.trim() == start || line.trim() == end {
                marks.push((line.trim() == start, offset..offset + line.trim_end().len()));
            }
            offset += line.len();
        }
        match &marks[..] {
            [] => Ok(None),
            [(true, first), (false, last)] => Ok(Some(first.start..last.end)),
            [.., (_, last)] => Err(Problem::new(path, format!("needs one `{start}` line and then one `{end}` line"))
                .at(text::line_at(text.as_bytes(), last.start))),
        }
    }

    fn put_block(&self, path: &str, text: &str, content: Option<&str>) -> Result<String, Problem> {
        let newline =
            if text.split_inclusive('\n').next().is_some_and(|line| line.ends_with("\r\n")) { "\r\n" } else { "\n" };
        let [start, end] = self.markers();
        let block = content.map(|content| format!("{start}\n{content}\n{end}").replace('\n', newline));
        Ok(match (self.find(path, text)?, block) {
            (None, None) => text.into(),
            (None, Some(block)) if text.is_empty() => block + newline,
            (None, Some(block)) => {
                let (body, last) = text.split_at(without_line_end(text).len());
                [body, newline, newline, &block, last].concat()
            }
            (Some(old), Some(block)) => [&text[..old.start], &block, &text[old.end..]].concat(),
            (Some(old), None) if old.start == 0 => text[old.end..].trim_start_matches(['\r', '\n']).into(),
            (Some(old), None) => [without_line_end(without_line_end(&text[..old.start])), &text[old.end..]].concat(),
        })
    }
}

fn without_line_end(text: &str) -> &str {
    text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text)
}

/// The message does not quote the file, which may hold keys.
fn check_toml(path: &str, text: &str, what: &str) -> Result<(), Problem> {
    toml::de::DeTable::parse(text).map(drop).map_err(|error| {
        let line = text::line_at(text.as_bytes(), error.span().map_or(0, |span| span.start));
        Problem::new(path, format!("{what}: {}", error.message())).at(line)
    })
}

/// Comments and trailing commas are allowed, as some hosts allow them.
fn parse_json(path: &str, text: &str) -> Result<(CstRootNode, CstObject), Problem> {
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    let root = CstRootNode::parse(text, &options).map_err(|error| {
        Problem::new(path, format!("is not valid JSON: {}", error.kind())).at(error.line_display() as u64)
    })?;
    let object = root.object_value_or_create().ok_or_else(|| Problem::new(path, "must hold a JSON object").at(1))?;
    Ok((root, object))
}

fn put_json(path: &str, text: &str, section: &str, name: &str, content: Option<&str>) -> Result<String, Problem> {
    let (root, object) = parse_json(path, text)?;
    let servers = object.object_value_or_create(section);
    let servers = servers.ok_or_else(|| Problem::new(path, format!("{section} must be an object")))?;
    let value = content.map(|content| input(serde_json::from_str(content).expect("an entry is JSON")));
    match (servers.get(name), value) {
        (Some(entry), Some(value)) => entry.set_value(value),
        (None, Some(value)) => drop(servers.append(name, value)),
        (entry, None) => {
            entry.into_iter().for_each(|entry| entry.remove());
            object
                .get(section)
                .filter(|_| is_blank(servers.to_string().as_bytes()))
                .into_iter()
                .for_each(|empty| empty.remove());
        }
    }
    Ok(root.to_string())
}

/// Nothing but spaces, or an empty JSON object.
pub fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| byte.is_ascii_whitespace() || b"{}".contains(byte))
}

fn input(value: Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(value),
        Value::Number(value) => CstInputValue::Number(value.to_string()),
        Value::String(value) => CstInputValue::String(value),
        Value::Array(items) => CstInputValue::Array(items.into_iter().map(input).collect()),
        Value::Object(entries) => {
            CstInputValue::Object(entries.into_iter().map(|(key, value)| (key, input(value))).collect())
        }
    }
}

//! Strict YAML, read value by value, so that every problem names the file, the line and the key.

use std::{fmt, sync::Arc};

use ostler_core::text::{excerpt, grouped, nearest};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{MessageFormatter, Spanned, UserMessageFormatter, budget::BudgetBreach};

use crate::{Problem, Problems, text};

pub const LARGEST: usize = 1 << 20;
const MOST_VALUES: usize = 100_000;
const DEEPEST: usize = 64;

#[derive(Clone, Debug)]
pub struct Node {
    file: Arc<str>,
    line: Option<u64>,
    key: String,
    shape: Shape<Node, String>,
}

#[derive(Clone, Debug)]
enum Shape<Item, Key> {
    Scalar(Value),
    List(Vec<Item>),
    Map(Vec<(Key, Item)>),
}

impl Node {
    /// Refuses duplicate keys, several documents, and aliases that expand without bound.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Problem> {
        Ok(Self::place(&file.into(), Some(1), String::new(), Raw::parse(file, bytes)?))
    }

    fn place(file: &Arc<str>, line: Option<u64>, key: String, raw: Raw) -> Self {
        let own_line = |location: serde_saphyr::Location| line.map(|_| location.line());
        let shape = match raw.0 {
            Shape::Scalar(value) => Shape::Scalar(value),
            Shape::List(items) => {
                let place = |item: Spanned<Raw>| Self::place(file, own_line(item.referenced), key.clone(), item.value);
                Shape::List(items.into_iter().map(place).collect())
            }
            Shape::Map(entries) => {
                let place = |(name, item): (Spanned<String>, Spanned<Raw>)| {
                    let node = Self::place(file, own_line(name.referenced), below(&key, &name.value), item.value);
                    (name.value, node)
                };
                Shape::Map(entries.into_iter().map(place).collect())
            }
        };
        Self { file: file.clone(), line, key, shape }
    }

    /// Applies `a.b=value`. The value is YAML and replaces what was there; an empty one is null.
    pub fn set(&mut self, setting: &str) -> Result<(), Problem> {
        let source: Arc<str> = format!("the override `{}`", excerpt(setting)).into();
        let is_key = |key: &str| !key.split('.').any(str::is_empty) && key.split('.').count() <= DEEPEST;
        let split = setting.split_once('=').filter(|(key, _)| is_key(key));
        let (key, value) = split.ok_or_else(|| Problem::new(&source, "write it as KEY=VALUE"))?;
        let value = Raw::parse(&source, value.as_bytes()).map_err(|problem| Problem { line: None, ..problem })?;
        let mut node = self;
        for name in key.split('.') {
            if node.is_null() {
                node.shape = Shape::Map(Vec::new());
            }
            let Shape::Map(entries) = &mut node.shape else {
                return Err(Problem::new(&source, format!("{} has no keys below it", node.key)));
            };
            let index = entries.iter().position(|(own, _)| own == name).unwrap_or(entries.len());
            if index == entries.len() {
                let empty = Self::place(&source, None, below(&node.key, name), Raw(Shape::Scalar(Value::Null)));
                entries.push((name.into(), empty));
            }
            node = &mut entries[index].1;
        }
        *node = Self::place(&source, None, key.into(), value);
        Ok(())
    }

    pub fn problem(&self, problem: impl fmt::Display) -> Problem {
        let separator = if self.key.is_empty() { "" } else { ": " };
        Problem { line: self.line, ..Problem::new(&self.file, format_args!("{}{separator}{problem}", self.key)) }
    }

    fn is_null(&self) -> bool {
        matches!(self.shape, Shape::Scalar(Value::Null))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.shape, Shape::Map(_))
    }

    /// Null counts as an empty mapping.
    pub fn entries(&self) -> Result<&[(String, Self)], Problem> {
        match &self.shape {
            Shape::Map(entries) => Ok(entries),
            Shape::Scalar(Value::Null) => Ok(&[]),
            _ => Err(self.problem("expected `key: value` pairs")),
        }
    }

    /// Null counts as an empty list.
    pub fn items(&self) -> Result<&[Self], Problem> {
        match &self.shape {
            Shape::List(items) => Ok(items),
            Shape::Scalar(Value::Null) => Ok(&[]),
            _ => Err(self.problem("expected a list")),
        }
    }

    /// Null counts as absent.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().ok()?.iter().find_map(|(name, node)| (name == key && !node.is_null()).then_some(node))
    }

    pub fn require(&self, key: &str) -> Result<&Self, Problem> {
        self.get(key).ok_or_else(|| self.problem(format!("'{key}' is missing")))
    }

    /// A string that is not blank.
    pub fn text(&self) -> Result<String, Problem> {
        match &self.shape {
            Shape::Scalar(Value::String(text)) if text.trim().is_empty() => Err(self.problem("is blank")),
            Shape::Scalar(Value::String(text)) => Ok(text.clone()),
            Shape::Scalar(value) => Err(self.problem(format!("expected text; write it in quotes, as \"{value}\""))),
            _ => Err(self.problem("expected text")),
        }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        serde_json::from_value(self.json()).map_err(|error| {
            let error = error.to_string();
            self.problem(excerpt(&error).replace("u64", "a whole number").replace("f64", "a number"))
        })
    }

    pub fn json(&self) -> Value {
        match &self.shape {
            Shape::Scalar(value) => value.clone(),
            Shape::List(items) => items.iter().map(Self::json).collect(),
            Shape::Map(entries) => entries.iter().map(|(name, node)| (name.clone(), node.json())).collect(),
        }
    }
}

fn below(key: &str, name: &str) -> String {
    excerpt(&if key.is_empty() { name.into() } else { format!("{key}.{name}") }).into()
}

impl Problems {
    /// Requires a mapping with no keys but these.
    pub fn only(&mut self, node: &Node, keys: &[&str]) {
        for (name, child) in self.keep(node.entries()).unwrap_or_default() {
            if !keys.contains(&name.as_str()) {
                self.add(child.problem(match nearest(name, keys.iter().copied()) {
                    Some(key) => format!("unknown key; did you mean '{key}'?"),
                    None => format!("unknown key; the keys here are {}", keys.join(", ")),
                }));
            }
        }
    }

    pub fn optional<T: DeserializeOwned>(&mut self, node: &Node, key: &str) -> Option<T> {
        self.keep(node.get(key)?.read())
    }

    pub fn required<T: DeserializeOwned>(&mut self, node: &Node, key: &str) -> Option<T> {
        self.keep(node.require(key).and_then(Node::read))
    }

    /// The items of the list at `key`, if there is one.
    pub fn items<'a>(&mut self, node: &'a Node, key: &str) -> &'a [Node] {
        node.get(key).and_then(|list| self.keep(list.items())).unwrap_or_default()
    }
}

struct Raw(Shape<Spanned<Raw>, Spanned<String>>);

impl Raw {
    fn parse(file: &str, bytes: &[u8]) -> Result<Self, Problem> {
        if bytes.len() > LARGEST {
            return Err(Problem::new(file, format!("is larger than {} bytes", grouped(LARGEST as u64))));
        }
        let options = serde_saphyr::options! {
            strict_booleans: true,
            reject_unsupported_tags: true,
            with_snippet: false,
            budget: serde_saphyr::budget! {
                max_nodes: MOST_VALUES,
                max_depth: DEEPEST,
                max_total_scalar_bytes: 4 * LARGEST,
            },
        };
        let text = text::decode(file, bytes)?;
        serde_saphyr::from_str_with_options(&text, options).map_err(|error| {
            let said = match error.original_error() {
                serde_saphyr::Error::DuplicateMappingKey { key: Some(key), .. } => {
                    format!("duplicate key '{}'; merge the two into one", excerpt(key))
                }
                serde_saphyr::Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
                    format!("is nested more than {DEEPEST} levels deep")
                }
                other => excerpt(&UserMessageFormatter.format_message(other)).into(),
            };
            let line = error.location().map_or(1, |location| location.line().max(1));
            // The parser blames the value before a line that is indented with a tab.
            let tabbed = |next: &str| said.contains("tab") && next.trim_start_matches(' ').starts_with('\t');
            let line = line + u64::from(text.lines().nth(line as usize).is_some_and(tabbed));
            // A pasted space that only looks like one cannot be seen in an editor, so it is named.
            let filled = |(_, text): &(u64, &str)| !text.trim_ascii().is_empty() && !text.trim_ascii().starts_with('#');
            let so_far: Vec<_> = (1..=line).zip(text.lines()).filter(filled).collect();
            match so_far[so_far.len().saturating_sub(2)..]
                .iter()
                .find_map(|&(number, text)| Some((number, text.chars().find(|c| c.is_whitespace() && !c.is_ascii())?)))
            {
                None => Problem::new(file, said).at(line),
                Some((line, odd)) => {
                    Problem::new(file, format!("{said}; replace U+{:04X} with a plain space", u32::from(odd))).at(line)
                }
            }
        })
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! scalars {
    ($($visit:ident: $kind:ty),+) => {
        $(fn $visit<E>(self, value: $kind) -> Result<Raw, E> {
            Ok(Raw(Shape::Scalar(value.into())))
        })+
    };
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw(Shape::Scalar(Value::Null)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Raw, A::Error> {
        Ok(Raw(Shape::List(std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>()?)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Raw, A::Error> {
        Ok(Raw(Shape::Map(std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>()?)))
    }
}

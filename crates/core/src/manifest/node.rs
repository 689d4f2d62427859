//! Reads a TOML file value by value, so that every error names the file, the line and the key.

use std::{fmt::Display, ops::RangeInclusive, str::FromStr};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::{
    Error, Result,
    text::{excerpt, nearest},
};

#[derive(Clone)]
pub struct Node<'a> {
    file: &'a str,
    /// The offset of each line feed.
    line_ends: &'a [usize],
    key: String,
    offset: usize,
    value: &'a DeValue<'a>,
}

fn located(file: &str, line_ends: &[usize], offset: usize, problem: impl Display) -> Error {
    Error::failed(format!("{file}:{}: {problem}", line_ends.partition_point(|&end| end < offset) + 1))
}

/// A pasted space that only looks like one cannot be seen in an editor, so it is named.
fn syntax_error(file: &str, text: &str, line_ends: &[usize], error: &toml::de::Error) -> Error {
    let offset = error.span().map_or(0, |span| span.start);
    let start = text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1);
    let odd = text[start..].chars().take_while(|&c| c != '\n').find(|c| c.is_whitespace() && !c.is_ascii());
    let hint = odd.map(|c| format!("the line holds U+{:04X}; replace it with a plain space", u32::from(c)));
    Error { hint, ..located(file, line_ends, offset, error.message()) }
}

impl<'a> Node<'a> {
    /// Parses `text` and hands its root to `read`. A syntax error does not quote the text.
    pub fn read<T>(file: &str, text: &str, read: impl FnOnce(Node<'_>) -> Result<T>) -> Result<T> {
        // The parser would keep each CR in a string of many lines, such as a script.
        let text = &text.replace("\r\n", "\n");
        let line_ends = &text.match_indices('\n').map(|(end, _)| end).collect::<Vec<_>>();
        let root = DeTable::parse(text).map_err(|error| syntax_error(file, text, line_ends, &error))?;
        read(Node { file, line_ends, key: String::new(), offset: 0, value: &DeValue::Table(root.into_inner()) })
    }

    pub fn error(&self, problem: impl Display) -> Error {
        let separator = if self.key.is_empty() { "" } else { ": " };
        located(self.file, self.line_ends, self.offset, format_args!("{}{separator}{problem}", self.key))
    }

    fn expected(&self, wanted: &str) -> Error {
        self.error(format!("expected {wanted}, found {}", self.value.type_str()))
    }

    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        let table = self.value.as_table().ok_or_else(|| self.expected("a table"))?;
        let child = |(name, value): (&'a Spanned<std::borrow::Cow<'a, str>>, &'a Spanned<DeValue<'a>>)| {
            let key = if self.key.is_empty() { name.to_string() } else { format!("{}.{name}", self.key) };
            let key = excerpt(&key).into();
            (name.get_ref().as_ref(), Self { key, offset: name.span().start, value: value.get_ref(), ..*self })
        };
        Ok(table.iter().map(child).collect())
    }

    /// Requires a table with no keys but these.
    pub fn only(self, keys: &[&str]) -> Result<Self> {
        match self.entries()?.into_iter().find(|(name, _)| !keys.contains(name)) {
            None => Ok(self),
            Some((name, child)) => Err(child.error("unknown key").hint(match nearest(name, keys.iter().copied()) {
                Some(key) => format!("did you mean '{key}'?"),
                None => format!("the keys here are {}", keys.join(", ")),
            })),
        }
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        self.entries().ok()?.into_iter().find_map(|(name, child)| (name == key).then_some(child))
    }

    pub fn require(&self, key: &str) -> Result<Self> {
        self.get(key).ok_or_else(|| self.error(format!("'{key}' is missing")))
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(Self) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub fn string(&self) -> Result<String> {
        let text = self.value.as_str().ok_or_else(|| self.expected("a quoted string"))?;
        if text.contains('\0') { Err(self.error("holds a NUL")) } else { Ok(text.into()) }
    }

    /// A string that is not blank and has no control characters.
    pub fn line(&self) -> Result<String> {
        match self.string()? {
            text if text.trim().is_empty() => Err(self.error("is empty")),
            text if text.contains(char::is_control) => Err(self.error("holds a control character")),
            text => Ok(text),
        }
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self) -> Result<T> {
        self.string()?.parse().map_err(|problem| self.error(problem))
    }

    pub fn number(&self, range: RangeInclusive<u64>) -> Result<u64> {
        let integer = self.value.as_integer().ok_or_else(|| self.expected("a whole number"))?;
        let number = u64::from_str_radix(integer.as_str(), integer.radix()).ok().filter(|n| range.contains(n));
        number.ok_or_else(|| self.error(format!("must be from {} to {}", range.start(), range.end())))
    }

    pub fn list<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let items = self.value.as_array().ok_or_else(|| self.expected("a list"))?;
        let item =
            |item: &'a Spanned<DeValue<'a>>| Self { offset: item.span().start, value: item.get_ref(), ..self.clone() };
        items.iter().map(|each| read(&item(each))).collect()
    }

    /// A path that stays inside the agent's home on every OS.
    pub fn inside_home(&self, path: &str) -> Result<String> {
        let escapes =
            path.split(['/', '\\']).any(|part| matches!(part, "" | "." | "..")) || path.get(1..2) == Some(":");
        if escapes {
            return Err(self.error(format!("'{}' is not a plain path inside the agent's home", excerpt(path))));
        }
        Ok(path.into())
    }
}

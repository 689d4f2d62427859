//! Finding the reply in what an engine prints: JSON lines, documents over many lines, and stray text between them.

use ostler_core::{
    engine::{Entry, Filter},
    json::parse,
};
use serde_json::Value;

const LONGEST_SESSION_ID: usize = 1024;
/// Of stray text, this much is kept for the log.
const MOST_NOISE: usize = 64 << 10;
/// An event with no line end is read again as it grows, so only up to this size.
const LONGEST_UNENDED: usize = 1 << 20;

#[derive(Debug, Default, PartialEq)]
pub struct Reading {
    pub reply: String,
    pub session_id: Option<String>,
    pub error: Option<String>,
    /// Lines that are not JSON.
    pub noise: Vec<u8>,
}

pub struct Scanner<'a> {
    entry: &'a Entry,
    line: Vec<u8>,
    /// A document that has begun and not ended, and how many of its brackets are open.
    document: Vec<u8>,
    depth: isize,
    done: bool,
    reading: Reading,
}

/// A selector is a key, or keys and list indexes joined by dots. A negative index counts from the end.
fn select<'v>(value: &'v Value, selector: &str) -> Option<&'v Value> {
    let step = |value: &'v Value, key: &str| match value {
        Value::Array(items) => match key.strip_prefix('-') {
            Some(back) => items.get(items.len().checked_sub(back.parse().ok()?)?),
            None => items.get(key.parse::<usize>().ok()?),
        },
        other => other.get(key),
    };
    value.get(selector).or_else(|| selector.split('.').try_fold(value, step)).filter(|found| !found.is_null())
}

fn passes(event: &Value, filter: &Filter) -> bool {
    filter.iter().all(|(selector, wanted)| select(event, selector).unwrap_or(&Value::Null) == wanted)
}

fn text_at(event: &Value, selector: &Option<String>, filter: &Option<Filter>) -> Option<String> {
    let found = select(event, selector.as_ref()?).filter(|_| filter.iter().all(|filter| passes(event, filter)))?;
    Some(found.as_str().map_or_else(|| found.to_string(), String::from))
}

/// Brackets opened less brackets closed. A JSON string never spans lines.
fn nesting(line: &[u8]) -> isize {
    let (mut depth, mut in_string, mut bytes) = (0, false, line.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth -= 1,
            _ => {}
        }
    }
    depth
}

impl<'a> Scanner<'a> {
    pub fn new(entry: &'a Entry) -> Self {
        let (line, document, depth, done, reading) = Default::default();
        Self { entry, line, document, depth, done, reading }
    }

    /// Whether the engine has said all that it means to, so that it should exit soon.
    pub fn is_done(&self) -> bool {
        self.done || self.is_done_but_for_a_line_end()
    }

    fn is_done_but_for_a_line_end(&self) -> bool {
        let is_short = self.document.len() + self.line.len() <= LONGEST_UNENDED;
        if self.entry.is_text() || !is_short || !matches!(self.line.last(), Some(b'}' | b']')) {
            return false;
        }
        let mut trial = Self::new(self.entry);
        parse([&self.document[..], &self.line].concat()).iter().for_each(|event| trial.on_event(event));
        trial.done
    }

    pub fn feed(&mut self, mut bytes: &[u8]) {
        while let Some(end) = memchr::memchr(b'\n', bytes).filter(|_| !self.entry.is_text()) {
            self.line.extend_from_slice(&bytes[..=end]);
            bytes = &bytes[end + 1..];
            self.end_line();
        }
        self.line.extend_from_slice(bytes);
    }

    pub fn finish(mut self) -> Reading {
        if self.entry.is_text() {
            let reply = String::from_utf8_lossy(&self.line);
            self.reading.reply = reply.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into();
        } else {
            self.end_line();
            self.end_document();
        }
        self.reading
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        if self.document.is_empty() {
            match parse(&line) {
                Err(unfinished) if unfinished.is_eof() && nesting(&line) > 0 => {}
                parsed => return self.take(parsed, &line),
            }
        }
        self.depth += nesting(&line);
        self.document.extend(line);
        if self.depth <= 0 {
            self.end_document();
        }
    }

    fn end_document(&mut self) {
        let document = std::mem::take(&mut self.document);
        self.depth = 0;
        match parse(&document) {
            Ok(event) => self.on_event(&event),
            // It began with stray text, and whole lines may have followed.
            Err(_) => document.split_inclusive(|&byte| byte == b'\n').for_each(|line| self.take(parse(line), line)),
        }
    }

    fn take(&mut self, parsed: serde_json::Result<Value>, line: &[u8]) {
        match parsed {
            Ok(event) if event.is_object() || event.is_array() => self.on_event(&event),
            _ => self.reading.noise.extend(line.iter().take(MOST_NOISE - self.reading.noise.len())),
        }
    }

    fn on_event(&mut self, event: &Value) {
        let (entry, reading) = (self.entry, &mut self.reading);
        if let Some(text) = text_at(event, &entry.reply_field, &entry.reply_where) {
            if entry.reply_join == Some(true) {
                reading.reply.push_str(&text);
            } else {
                reading.reply = text;
                // A filter picks from a stream, in which more may follow.
                self.done |= entry.reply_where.is_none() && entry.done_where.is_none();
            }
        }
        let is_usable = |id: &String| {
            (1..=LONGEST_SESSION_ID).contains(&id.len()) && !id.starts_with('-') && !id.contains(char::is_control)
        };
        let id = text_at(event, &entry.session_id_field, &None).filter(is_usable);
        reading.session_id = id.or(reading.session_id.take());
        let is_error = entry.error_where.as_ref().is_some_and(|filter| passes(event, filter));
        let error = text_at(event, &entry.error_field, &entry.error_where).or(is_error.then(|| event.to_string()));
        reading.error = error.filter(|text| !matches!(&**text, "" | "false")).or(reading.error.take());
        self.done |= entry.done_where.as_ref().is_some_and(|filter| passes(event, filter));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn read(entry: &Entry, output: &[u8], piece: usize) -> Reading {
        let mut scanner = Scanner::new(entry);
        output.chunks(piece).for_each(|piece| scanner.feed(piece));
        scanner.finish()
    }

    #[test]
    fn half_a_character_loses_no_reply() {
        let entry = Entry::parse("", r#"{"replyField": "r"}"#).unwrap();
        assert_eq!(read(&entry, br#"{"preview": "\ud83d", "r": "cut \ud83d"}"#, 9).reply, "cut �");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn the_last_reply_is_found_however_it_is_printed(
            reply in "[{}\\[\\]\"\\\\\n aé]{1,12}",
            noise in prop::sample::select(vec!["", "warning\n", "[12:00] up\n", "}\n", "\r\n", "42\n", "{ oops\n"]),
            pretty: bool,
            piece in 1..40usize,
        ) {
            let entry = Entry::parse("", r#"{"replyField": "a.-1.b", "sessionIdField": "id"}"#).unwrap();
            let last = json!({ "a": [0, { "b": reply }], "id": "new" });
            let last = if pretty { format!("{last:#}") } else { last.to_string() };
            let output = format!("{noise}{}\r\n{noise}{last}", json!({ "a": [{ "b": "early" }], "id": "old" }));
            let reading = read(&entry, output.as_bytes(), piece);
            prop_assert_eq!((reading.reply, reading.session_id), (reply, Some("new".into())));
            prop_assert_eq!(reading.noise, noise.repeat(2).into_bytes());
        }

        #[test]
        fn any_bytes_read_the_same_in_any_pieces(output in "([{}\\[\\]\",:\n\\\\]|\"r\":1|\\{\"r\":2\\}){0,30}", piece in 1..9usize) {
            let entry = Entry::parse("", r#"{"replyField": "r", "replyJoin": true}"#).unwrap();
            prop_assert_eq!(read(&entry, output.as_bytes(), piece), read(&entry, output.as_bytes(), 1 << 20));
        }
    }
}

//! Input: an entry on one line, a line of chunk lengths, and an engine's output. It reads the same in any pieces, no
//! output hides a reply that follows it, and each string in a document is found by its selector, from either end of a list.
#![no_main]

use ostler_core::engine::Entry;
use ostler_fuzz::{escaped_text, first_line, pieces};
use ostler_turn::engine::{Reading, Scanner};
use serde_json::Value;

fn read<'a>(entry: &Entry, chunks: impl IntoIterator<Item = &'a [u8]>) -> (bool, Reading) {
    let mut scanner = Scanner::new(entry);
    chunks.into_iter().for_each(|chunk| scanner.feed(chunk));
    (scanner.is_done(), scanner.finish())
}

fn reply_at(selector: &str, output: &[u8]) -> String {
    read(&Entry { reply_field: Some(selector.into()), ..Entry::default() }, [output]).1.reply
}

/// Follows `choices` down to a string, and gives its selector.
fn descend<'a>(mut value: &'a Value, choices: &[u8]) -> Option<(String, &'a str)> {
    let mut steps = Vec::new();
    for choice in choices.iter().map(|&choice| usize::from(choice)).cycle() {
        let (step, below) = match value {
            Value::Object(members) => {
                members.iter().nth(choice.checked_rem(members.len())?).map(|(k, v)| (k.clone(), v))?
            }
            Value::Array(items) => match choice.checked_rem(items.len())? {
                index if choice < 128 => (index.to_string(), &items[index]),
                index => (format!("-{}", items.len() - index), &items[index]),
            },
            _ => break,
        };
        steps.push(Some(step).filter(|step| !step.contains('.'))?);
        value = below;
    }
    (!steps.is_empty()).then_some((steps.join("."), value.as_str()?))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (entry, rest) = first_line(input);
    let (lengths, output) = first_line(rest);
    if let Ok(entry) = Entry::parse("", &String::from_utf8_lossy(entry)) {
        let whole = read(&entry, [output]);
        assert_eq!(read(&entry, pieces(output, lengths)), whole);
        assert!(whole.1.session_id.is_none_or(|id| !id.starts_with('-') && !id.contains(char::is_control)));
    }

    let (json, text) = escaped_text(lengths);
    assert_eq!(reply_at("last", &[output, format!("\n{{\"last\":{json}}}").as_bytes()].concat()), text);

    let last_line = output.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    let Ok(document) = serde_json::from_slice(output).or_else(|_| serde_json::from_slice(last_line)) else { return };
    // A key that spells the whole selector comes first.
    if let Some((selector, text)) =
        descend(&document, lengths).filter(|it| !it.0.contains('.') || document.get(&it.0).is_none())
    {
        assert_eq!(reply_at(&selector, document.to_string().as_bytes()), text);
        assert_eq!(reply_at(&selector, format!("{document:#}\r\n").as_bytes()), text);
    }
});

//! JSON as other programs print it.

use std::borrow::Cow;

use serde::de::DeserializeOwned;

use crate::text::BOM;

/// The text with no byte order mark, and U+FFFD for each broken character. JavaScript and Python print half of a
/// character as an escape, for which `serde_json` would refuse the whole document.
pub fn mend(bytes: &[u8]) -> Cow<'_, str> {
    let mut text = String::from_utf8_lossy(bytes.strip_prefix(BOM.as_bytes()).unwrap_or(bytes));
    let mut at = 0;
    while let Some(skipped) = text.get(at..).and_then(|rest| rest.find('\\')) {
        at += skipped;
        let unit = |at| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
        at += match unit(at) {
            Some(0xd800..=0xdbff) if matches!(unit(at + 6), Some(0xdc00..=0xdfff)) => 12,
            Some(0xd800..=0xdfff) => {
                text.to_mut().replace_range(at + 2..at + 6, "fffd");
                6
            }
            _ => 2,
        };
    }
    text
}

pub fn parse<T: DeserializeOwned>(printed: impl AsRef<[u8]>) -> serde_json::Result<T> {
    serde_json::from_str(&mend(printed.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_halves_of_characters_are_replaced() {
        for (json, text) in [
            (r#""a\ud83d""#, "a�"),
            (r#""\uDE00b""#, "�b"),
            (r#""\ud83d\ud83d\ude00\n""#, "�😀\n"),
            (r#""\\ud83d\\\ude00""#, "\\ud83d\\�"),
        ] {
            assert_eq!(parse::<String>(json).unwrap(), text);
        }
    }
}

//! Text as people save it, and wording shared by messages and tables.

use std::borrow::Cow;

/// Declares an enum whose variants are fixed words in config, JSON and messages.
#[macro_export]
macro_rules! words {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$each:meta])* $variant:ident = $word:literal,)+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ::serde::Serialize, ::serde::Deserialize)]
        $(#[$meta])*
        pub enum $name { $($(#[$each])* #[serde(rename = $word)] $variant,)+ }

        impl $name {
            pub const WORDS: &[&str] = &[$($word),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }

        impl ::std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> ::std::result::Result<Self, String> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::text::not_one_of(text, Self::WORDS)),
                }
            }
        }

        impl $crate::schemars::JsonSchema for $name {
            fn schema_name() -> ::std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn schema_id() -> ::std::borrow::Cow<'static, str> {
                concat!(module_path!(), "::", stringify!($name)).into()
            }

            fn json_schema(_: &mut $crate::schemars::SchemaGenerator) -> $crate::schemars::Schema {
                $crate::schemars::json_schema!({"type": "string", "enum": Self::WORDS})
            }
        }

        impl ::std::fmt::Display for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

pub const BOM: &str = "\u{feff}";

pub fn line_at(bytes: &[u8], offset: usize) -> u64 {
    bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count() as u64 + 1
}

/// The bytes as they are, or the line at which they stop being UTF-8 and what to say of it.
pub fn utf8(bytes: &[u8]) -> Result<&str, (u64, &'static str)> {
    str::from_utf8(bytes).map_err(|error| match bytes {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => (1, "is UTF-16; save it as UTF-8"),
        _ => (line_at(bytes, error.valid_up_to()), "is not UTF-8; save it as UTF-8"),
    })
}

/// The candidate that `given` is most likely a misspelling of.
pub fn nearest<'a>(given: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = excerpt(given).to_lowercase();
    let scored = candidates.into_iter().map(|candidate| (strsim::damerau_levenshtein(&given, candidate), candidate));
    scored.min().filter(|&(distance, candidate)| distance <= 3 && distance < candidate.len()).map(|(_, best)| best)
}

pub fn not_one_of(given: &str, words: &[&str]) -> String {
    let guess = nearest(given, words.iter().copied()).map(|word| format!(" (did you mean '{word}'?)"));
    format!("'{}' is not one of {}{}", excerpt(given), words.join(", "), guess.unwrap_or_default())
}

/// The start of a text that may be too long to quote.
pub fn excerpt(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(160) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// Spells out control characters, so that a terminal shows the text and does not obey it. Tabs and line ends stay.
pub fn printable(text: &str) -> Cow<'_, str> {
    let hidden = |c: char| (c.is_control() && c != '\t' && c != '\n') || matches!(c, '\u{202a}'..='\u{202e}');
    if !text.contains(hidden) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 16);
    text.chars().for_each(|c| if hidden(c) { shown.extend(c.escape_default()) } else { shown.push(c) });
    shown.into()
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_escapes_are_spelt_out() {
        assert_eq!(printable("a\u{1b}[2J\r\u{9b}b\té"), "a\\u{1b}[2J\\r\\u{9b}b\té");
    }

    #[test]
    fn only_close_words_are_suggested() {
        assert_eq!(nearest("Modle", ["model", "workdir"]), Some("model"));
        assert_eq!(nearest("xyz", ["env", "flag"]), None);
    }

    #[test]
    fn digits_are_grouped() {
        assert_eq!([0, 999, 1000, 12_003_004].map(grouped), ["0", "999", "1,000", "12,003,004"]);
    }
}

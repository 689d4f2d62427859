//! Ways to take a fuzzer's input apart.

use ostler_wire::{Endpoint, Format, classify};

/// The first line, and the rest.
pub fn first_line(input: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

/// `text` in pieces of 1 to 256 bytes, whose lengths cycle through `lengths`. With no lengths, byte by byte.
pub fn pieces<'a>(mut text: &'a [u8], lengths: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut lengths = lengths.iter().cycle();
    std::iter::from_fn(move || {
        let length = usize::from(*lengths.next().unwrap_or(&0)) + 1;
        text.split_off(..length.min(text.len())).filter(|piece| !piece.is_empty())
    })
}

pub fn metered(path: &[u8]) -> Option<(Format, &str)> {
    let path = str::from_utf8(path).ok()?;
    let Endpoint::Metered(format) = classify("POST", path) else { return None };
    Some((format, path))
}

/// A JSON string of escaped UTF-16 units, which JavaScript and Python print even if they do not pair up, and its text.
pub fn escaped_text(bytes: &[u8]) -> (String, String) {
    let units: Vec<_> = bytes.as_chunks().0.iter().take(16).map(|&pair| u16::from_be_bytes(pair)).collect();
    let escapes: String = units.iter().map(|unit| format!("\\u{unit:04x}")).collect();
    (format!("\"{escapes}\""), String::from_utf16_lossy(&units))
}

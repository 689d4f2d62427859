//! Input: a line. It is counted if and only if it has the marker and sound counts, and then as `serde_json` reads it.
//! A CR after it changes nothing, and a complaint quotes no value.
#![no_main]

use ostler_core::{usage::MAX_COUNT, usage_line::parse};
use serde_json::Value;

fn counted(line: &[u8]) -> Option<[u64; 4]> {
    let line = parse(line).ok()??;
    Some([line.sequence, line.tokens.input, line.tokens.output, line.tokens.cached])
}

fn stated(fields: &Value) -> Option<[u64; 4]> {
    let count = |name: &str| fields[name].as_u64().filter(|&count| count <= MAX_COUNT);
    let cached = if fields["cached_tokens"].is_null() { 0 } else { count("cached_tokens")? };
    let input = count("input_tokens").filter(|&input| input >= cached)?;
    Some([fields["sequence"].as_u64()?, input, count("output_tokens")?, cached])
}

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    assert_eq!(parse(&[line, b"\r"].concat()), parse(line));
    assert!(!parse(line).is_err_and(|problem| problem.contains("canary")));
    let text = String::from_utf8_lossy(line);
    let Some(json) = text.trim_start_matches('\u{feff}').trim().strip_prefix("KTESIO_USAGE ") else {
        return assert_eq!(counted(line), None);
    };
    let Ok(fields) = serde_json::from_str::<Value>(json) else { return };
    // A line that repeats a field is refused, so only the rewritten one must be counted.
    assert!(counted(line).is_none() || counted(line) == stated(&fields));
    assert_eq!(counted(format!("KTESIO_USAGE {fields}").as_bytes()), stated(&fields));
});

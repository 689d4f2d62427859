use std::borrow::Cow;

use memchr::memmem;

const MASK: &[u8] = b"****";
/// Shorter lines of a many-line secret, such as a lone brace, are too common to hide.
const SHORTEST_PART: usize = 8;

/// JSON as Python writes it by default, with everything outside ASCII escaped.
fn ascii_only(json: &str) -> String {
    let spell = |unit: u16| if unit < 0x7f { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
    json.encode_utf16().map(spell).collect()
}

/// Hides secret values in text.
#[derive(Clone, Default)]
pub struct Masker {
    patterns: Vec<Vec<u8>>,
}

impl Masker {
    /// Each secret is also hidden as JSON would spell it, and line by line.
    pub fn new(secrets: &[String]) -> Self {
        let mut patterns = Vec::new();
        for secret in secrets.iter().map(|secret| secret.trim()).filter(|secret| !secret.is_empty()) {
            let json = serde_json::Value::from(secret).to_string();
            let json = &json[1..json.len() - 1];
            let parts = secret.lines().map(str::trim).filter(|part| part.len() >= SHORTEST_PART);
            patterns.extend(parts.chain([secret, json, &ascii_only(json)]).map(|text| text.as_bytes().to_vec()));
        }
        patterns.sort();
        patterns.dedup();
        Self { patterns }
    }

    /// Where secrets are, in order. Those that overlap are joined.
    fn spans(&self, text: &[u8]) -> Vec<(usize, usize)> {
        let mut spans = Vec::new();
        for pattern in &self.patterns {
            spans.extend(memmem::find_iter(text, pattern).map(|start| (start, start + pattern.len())));
        }
        spans.sort_unstable();
        spans.dedup_by(|next, last| {
            let overlaps = next.0 < last.1;
            last.1 = if overlaps { last.1.max(next.1) } else { last.1 };
            overlaps
        });
        spans
    }

    pub fn mask<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let spans = self.spans(text);
        if spans.is_empty() {
            return text.into();
        }
        let (mut masked, mut done) = (Vec::with_capacity(text.len()), 0);
        for (start, end) in spans {
            masked.extend_from_slice(&text[done..start]);
            masked.extend_from_slice(MASK);
            done = end;
        }
        masked.extend_from_slice(&text[done..]);
        masked.into()
    }

    /// Also hides the start of a secret where an excerpt has cut it short.
    pub fn mask_str(&self, text: &str) -> String {
        let masked = self.mask(text.as_bytes());
        let mut shown = Vec::with_capacity(masked.len());
        let mut done = 0;
        for cut in memmem::find_iter(&masked, "…") {
            let start = done + self.settled(&masked[done..cut]);
            shown.extend_from_slice(&masked[done..start]);
            shown.extend_from_slice(if cut - start < SHORTEST_PART { &masked[start..cut] } else { MASK });
            done = cut;
        }
        shown.extend_from_slice(&masked[done..]);
        String::from_utf8_lossy(&shown).into_owned()
    }

    /// Masks a stream. `held` keeps what may be the start of a secret until the next chunk; `None` is the end.
    pub fn mask_next(&self, held: &mut Vec<u8>, chunk: Option<&[u8]>) -> Vec<u8> {
        held.extend_from_slice(chunk.unwrap_or_default());
        let settled = chunk.map_or(held.len(), |_| self.settled(held));
        self.mask(held.drain(..settled).as_slice()).into_owned()
    }

    /// How much of `text` can be masked and passed on now, whatever follows it.
    pub fn settled(&self, text: &[u8]) -> usize {
        let begun = |pattern: &Vec<u8>| {
            (text.len().saturating_sub(pattern.len() - 1)..text.len()).find(|&at| pattern.starts_with(&text[at..]))
        };
        let Some(cut) = self.patterns.iter().filter_map(begun).min() else { return text.len() };
        self.spans(text).into_iter().find(|&(start, end)| (start..end).contains(&cut)).map_or(cut, |(start, _)| start)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn overlapping_escaped_and_many_line_secrets_are_hidden() {
        let masker = Masker::new(&["abcd".into(), "cdef".into(), "p\"w".into(), "first line\nsecond line\n".into()]);
        assert_eq!(masker.mask_str(r#"abcdef {"k":"p\"w"} second line"#), r#"**** {"k":"****"} ****"#);
    }

    #[test]
    fn a_secret_that_an_excerpt_cut_short_is_hidden() {
        let masker = Masker::new(&["sk-0123456789".into()]);
        assert_eq!(masker.mask_str("a sk-012345… b sk-… c sk-01234567…"), "a ****… b sk-… c ****…");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn a_secret_is_hidden_wherever_reads_fall(secrets in prop::collection::vec("[ab]{2,5}", 1..3), reads in prop::collection::vec("[abc]{0,4}", 0..12)) {
            let masker = Masker::new(&secrets);
            let (mut held, mut shown) = (Vec::new(), Vec::new());
            for read in reads.iter().map(|read| Some(read.as_bytes())).chain([None]) {
                shown.extend(masker.mask_next(&mut held, read));
            }
            prop_assert_eq!(String::from_utf8(shown).unwrap(), masker.mask_str(&reads.concat()));
        }
    }
}

//! Input: secrets between tabs (`|` is a line feed), a line of chunk lengths, and a text. No secret is left, plain or as
//! JSON; nothing is added but masks; and masking in pieces gives what masking the whole does.
#![no_main]

use ostler_fuzz::{first_line, pieces};
use ostler_process::Masker;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (secrets, rest) = first_line(input);
    let (lengths, text) = first_line(rest);
    let secrets: Vec<_> =
        String::from_utf8_lossy(secrets).split('\t').take(4).map(|it| it.replace('|', "\n")).collect();
    let masker = Masker::new(&secrets);
    let whole = masker.mask(text);

    let (mut held, mut shown) = (Vec::new(), Vec::new());
    for piece in pieces(text, lengths) {
        held.extend_from_slice(piece);
        shown.extend_from_slice(&masker.mask(held.drain(..masker.settled(&held)).as_slice()));
    }
    shown.extend_from_slice(&masker.mask(&held));
    assert_eq!(shown, *whole);

    let mut original = text.iter();
    assert!(whole.iter().all(|byte| *byte == b'*' || original.any(|it| it == byte)));
    for secret in secrets.iter().map(|it| it.trim()).filter(|it| !it.is_empty() && !it.contains('*')) {
        let json = serde_json::to_string(secret).unwrap();
        for spelling in [secret, &json[1..json.len() - 1]].map(str::as_bytes) {
            let planted = [text, spelling, text].concat();
            assert!(!masker.mask(&planted).windows(spelling.len()).any(|window| window == spelling));
        }
    }
});

//! Input: a path, a line of chunk lengths, and a reply. Wherever it is split, the same bytes are passed on and an exact
//! count is the same. No part is larger than its whole, and no earlier event hides a stream's usage.
#![no_main]

use bytes::Bytes;
use ostler_core::usage::MAX_COUNT;
use ostler_fuzz::{first_line, metered, pieces};
use ostler_wire::{Format, Quality, Reader, Reading, Request};

const LAST_EVENTS: &[u8] =
    b"\n\n\ndata: {\"choices\":[],\"usage\":{\"prompt_tokens\":1234,\"completion_tokens\":567}}\n\ndata: [DONE]\n\n";

fn relay<'a>(request: &Request, chunks: impl IntoIterator<Item = &'a [u8]>) -> (Reading, Vec<u8>) {
    let (mut reader, mut passed, mut fed) = (Reader::new(request, ""), Vec::new(), Vec::new());
    let edits = reader.edits();
    for chunk in chunks {
        fed.extend_from_slice(chunk);
        reader.feed(Bytes::copy_from_slice(chunk), &mut |piece| passed.extend_from_slice(&piece));
        assert!(edits || passed.len() == fed.len(), "bytes were held back");
    }
    let reading = reader.finish(&mut |piece| passed.extend_from_slice(&piece));
    assert!(passed == fed || edits && passed.len() < fed.len(), "bytes were changed");
    let (usage, tokens) = (&reading.usage, reading.usage.tokens);
    assert!(tokens.input <= MAX_COUNT && tokens.output <= MAX_COUNT);
    assert!((tokens.cached + tokens.cache_write).max(usage.audio_input) <= tokens.input);
    assert!(tokens.reasoning.max(usage.audio_output).max(usage.image_output) <= tokens.output);
    assert!(usage.cache_write_1h <= tokens.cache_write && usage.audio_cached <= tokens.cached);
    assert!(reading.model.as_ref().is_none_or(|model| (1..=200).contains(&model.chars().count())));
    (reading, passed)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (path, rest) = first_line(input);
    let (lengths, reply) = first_line(rest);
    let Some((format, path)) = metered(path) else { return };
    // For a chat, this request makes the reader drop the usage event.
    let request = Request::parse(format, path, r#"{"model":"m","stream":true}"#.into()).unwrap();
    let ((whole, passed), (split, passed_split)) = (relay(&request, [reply]), relay(&request, pieces(reply, lengths)));
    assert_eq!(passed.escape_ascii().to_string(), passed_split.escape_ascii().to_string());
    assert_eq!(whole.usage.tokens.input, split.usage.tokens.input);
    if [whole.quality, split.quality].contains(&Quality::Exact) {
        assert_eq!(whole.usage.tokens, split.usage.tokens);
    }
    if format == Format::Chat {
        let stream = [b": open\n", reply, LAST_EVENTS].concat();
        let (reading, passed) = relay(&request, pieces(&stream, lengths));
        assert_eq!((reading.quality, reading.usage.tokens.input), (Quality::Exact, 1234));
        assert!(reading.usage.tokens.output >= 567 && passed.ends_with(b"\ndata: [DONE]\n\n"));
    }
});

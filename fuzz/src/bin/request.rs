//! Input: a path, and below it a body. What `serde_json` reads is not called malformed. The body that is sent on is
//! still JSON, has the cap and asks for usage, and differs in nothing but its settings.
#![no_main]

use bytes::Bytes;
use ostler_fuzz::{first_line, metered};
use ostler_wire::{BadRequest, Format, Request};
use serde_json::Value;

const CAPS: [&str; 8] = [
    "/max_tokens",
    "/max_completion_tokens",
    "/max_output_tokens",
    "/options/num_predict",
    "/generationConfig/maxOutputTokens",
    "/generationConfig/max_output_tokens",
    "/generation_config/maxOutputTokens",
    "/generation_config/max_output_tokens",
];
const SETTINGS: &str = "max_tokens max_completion_tokens max_output_tokens n_predict options generationConfig \
    generation_config stream_options thinking reasoning context_management";

fn without_settings(body: &Value) -> Value {
    let members = body.as_object().expect("an object").clone().into_iter();
    members.filter(|(name, _)| !SETTINGS.split(' ').any(|setting| setting == name)).collect()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (path, body) = first_line(input);
    let Some((format, path)) = metered(path) else { return };
    let tree = serde_json::from_slice::<Value>(body).ok();
    let request = match Request::parse(format, path, Bytes::copy_from_slice(body)) {
        Err(BadRequest::Malformed { .. }) => return assert_eq!(tree, None),
        Err(_) => return,
        Ok(request) => request,
    };
    for (cap, host) in [(None, "api.openai.com"), (Some(1), "localhost"), (Some(2000), "api.openai.com")] {
        let sent = request.body(cap, host).concat();
        let shown = String::from_utf8_lossy(&sent);
        let again = Request::parse(format, path, sent.clone().into()).unwrap_or_else(|why| panic!("{why}: {shown}"));
        assert_eq!((again.model(), again.choices()), (request.model(), request.choices()));
        assert_eq!(again.body(cap, host).concat(), sent, "a second pass changes {shown}");
        let cap = cap.filter(|_| request.takes_cap());
        match cap {
            Some(cap) => assert!(again.output_cap().is_some_and(|sent| sent <= cap), "{shown}"),
            None => assert_eq!(again.output_cap(), request.output_cap()),
        }
        let Some(tree) = &tree else { continue };
        let sent: Value = serde_json::from_slice(&sent).expect("it is still JSON");
        assert_eq!(without_settings(&sent), without_settings(tree));
        let mut caps = CAPS.iter().filter_map(|field| sent.pointer(field)?.as_f64());
        assert!(cap.is_none_or(|cap| caps.any(|sent| sent <= cap as f64)), "{shown}");
        if matches!(format, Format::Chat | Format::Completions) && sent["stream"] == true {
            assert_eq!(sent["stream_options"]["include_usage"], true);
        }
    }
});

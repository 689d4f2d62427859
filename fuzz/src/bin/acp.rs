//! Input: a line from an ACP agent. A byte order mark and a CR change nothing, the answer to any request is one line with
//! its id, and a piece of the reply arrives whatever its text.
#![no_main]

use ostler_fuzz::escaped_text;
use ostler_turn::acp::{Heard, Said, hear, hello, recall, say, session_id, stop_reason};

const CHUNK: &str = r#"{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":TEXT}}}}"#;

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    let (heard, bom) = (hear(line), "\u{feff}".as_bytes());
    if !line.starts_with(bom) {
        assert_eq!(format!("{:?}", hear(&[bom, line, b"\r"].concat())), format!("{heard:?}"));
    }
    match heard {
        Heard::Question(question) => {
            let answer = say::answer(&question, question.deny.as_deref());
            assert_eq!(answer.find('\n'), Some(answer.len() - 1));
            let Said::Answer { id, option } = recall(answer.as_bytes()) else { panic!("{answer} is no answer") };
            // A fraction may come back one digit off, and JSON-RPC advises against it.
            assert!(id == question.id || !(question.id.is_string() || question.id.is_i64()));
            assert_eq!(option, question.deny);
        }
        Heard::Answer { result: Ok(result), .. } => {
            assert_eq!(stop_reason(&result).is_some(), result["stopReason"].is_string());
            assert!(hello(result.clone()).is_err() || result["protocolVersion"] == 1);
            assert!(session_id(result.clone()).is_none_or(|id| !result.is_object() || result["sessionId"] == id));
        }
        _ => {}
    }
    let (json, text) = escaped_text(line);
    let heard = hear(CHUNK.replace("TEXT", &json).as_bytes());
    assert!(matches!(&heard, Heard::Text { text: found, .. } if *found == text), "{json} is heard as {heard:?}");
});

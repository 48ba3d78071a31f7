//! Short cuts for the frames that make up most of a child's bytes. Each gives the verdict that
//! [`ChildFrame::classify`] would, and any other spelling is just slower.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::progress::Fields;
use super::{ChildFrame, Name, Object, Progress, object};

const MAX_SHAPE_BYTES: usize = 1024;
const TOOL_RESULT_HEAD: &[u8] = br#"{"jsonrpc":"2.0","method":"item/tool_result","params":"#;

#[derive(Debug, Default)]
pub(crate) struct Classifier {
    last_output: Option<Shape>,
}

/// An output frame without its text. With any JSON string put in that place, it is an output frame.
#[derive(Debug)]
struct Shape {
    head: Box<[u8]>,
    tail: Box<[u8]>,
}

impl Classifier {
    pub(crate) fn classify<'a>(&mut self, line: &'a [u8]) -> ChildFrame<'a> {
        if self.last_output.as_ref().is_some_and(|shape| shape.fits(line)) {
            return ChildFrame::Output;
        }
        let frame = tool_result(line).unwrap_or_else(|| ChildFrame::classify(line));
        match frame {
            ChildFrame::Output => self.last_output = Shape::of(line),
            ChildFrame::TurnCompleted { .. } => self.last_output = None,
            _ => {}
        }
        frame
    }
}

impl Shape {
    fn of(line: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Notification<P> {
            params: P,
        }
        #[derive(Deserialize)]
        struct Params<E> {
            event: E,
        }
        #[derive(Deserialize)]
        struct Event<'a> {
            #[serde(borrow, alias = "delta")]
            text: &'a RawValue,
        }
        let frame: Notification<Params<Event>> = object(simdutf8::basic::from_utf8(line).ok()?)?;
        let text = frame.params.event.text.get();
        let (head, rest) = line.split_at(text.as_ptr().addr() - line.as_ptr().addr());
        (line.len() - text.len() <= MAX_SHAPE_BYTES)
            .then(|| Self { head: head.into(), tail: rest[text.len()..].into() })
    }

    fn fits(&self, line: &[u8]) -> bool {
        let text = line.strip_prefix(&*self.head).and_then(|rest| rest.strip_suffix(&*self.tail));
        text.is_some_and(|text| {
            text.starts_with(b"\"") && serde_json::from_slice::<&RawValue>(text).is_ok()
        })
    }
}

/// Tool results can be megabytes long, and the general rule reads a frame once for each level.
fn tool_result(line: &[u8]) -> Option<ChildFrame<'static>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Usual {
        #[serde(rename = "sessionId")]
        _session_id: Name,
        #[serde(rename = "turnId")]
        _turn_id: Name,
        event: Object<Fields>,
    }
    let params = line.strip_prefix(TOOL_RESULT_HEAD)?.strip_suffix(b"}")?;
    let params = simdutf8::basic::from_utf8(params).ok()?;
    Some(ChildFrame::Progress(Progress::of_tool_result(object::<Usual>(params)?.event.0)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::super::oracle;
    use super::*;

    const TAGS: &[&str] = &[
        "token",
        "reasoning",
        "tool_call_args_delta",
        "tool_result",
        "tool_request",
        "permission_request",
        "subagent",
        "checkpoint",
    ];
    /// What a text might hold, or a broken runtime might write.
    const PIECES: &[&[u8]] = &[
        b"word ",
        "é".as_bytes(),
        b"\\n",
        b"\\\"",
        b"\\u00e9",
        b"\\ud800",
        b"\\",
        b"\"",
        b"\t",
        b"\xff",
        b"}",
        b"[",
        br#"","text":""#,
        br#""}},"method":"turn/completed","x":{"y":{"z":""#,
        br#""}},"id":1,"x":{"y":{"z":""#,
        br#""}}}{"jsonrpc":"2.0","params":{"event":{"text":""#,
    ];

    fn frame(tag: &str, text: &[u8]) -> Vec<u8> {
        let head = format!(
            r#"{{"jsonrpc":"2.0","method":"item/{tag}","params":{{"sessionId":"s","turnId":"t","event":{{"type":"{tag}","id":"c","request_id":"r","text":""#
        );
        [head.as_bytes(), text, br#""}}}"#].concat()
    }

    /// Where, how many bytes go, and what takes their place.
    type Damage = (usize, usize, &'static [u8]);

    fn lines() -> impl Strategy<Value = Vec<Vec<u8>>> {
        let text = prop::collection::vec(select(PIECES), 0..3).prop_map(|pieces| pieces.concat());
        let damage = prop::option::weighted(0.3, (0..200_usize, 0..9_usize, select(PIECES)));
        (select(TAGS), prop::collection::vec((text, damage), 1..8)).prop_map(|(tag, lines)| {
            let line = |(text, damage): (Vec<u8>, Option<Damage>)| {
                let mut line = frame(tag, &text);
                if let Some((at, cut, piece)) = damage {
                    let at = at % line.len();
                    line.splice(at..line.len().min(at + cut), piece.iter().copied());
                }
                line
            };
            [frame(tag, b"first")].into_iter().chain(lines.into_iter().map(line)).collect()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn it_agrees_with_serde_json_on_every_frame(lines in lines()) {
            oracle::check_child_lines(lines.iter().map(Vec::as_slice));
        }
    }

    #[test]
    fn the_usual_frames_take_the_short_cuts() {
        assert!(Shape::of(&frame("token", b"a")).unwrap().fits(&frame("token", br"b\n")));
        let sorted = |text: &str| {
            format!(r#"{{"method":"item/token","params":{{"event":{{"delta":"{text}"}}}}}}"#)
        };
        assert!(Shape::of(sorted("a").as_bytes()).unwrap().fits(sorted("bc").as_bytes()));
        assert!(tool_result(&frame("tool_result", b"a")).is_some());
    }
}

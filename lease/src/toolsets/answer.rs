//! A tool host's answer, on its way to a child.

use std::fmt;

use jangate_protocol::content::{Content, MAX_IMAGES, Part};
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::{MAX_LINE_BYTES, json};
use serde::Deserialize;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::frame::{Name, Spliced, Text, read_params};

/// Room for the ids that the gateway puts on an answer as it passes it to a child.
const ENVELOPE_BYTES: usize = 1024;

/// The params of a `tool/respond` as the tool host wrote them. Only the id is replaced.
pub struct ToolAnswer {
    pub request_id: String,
    before_id: Spliced,
    after_id: Spliced,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Params<'a> {
    #[serde(borrow)]
    request_id: &'a RawValue,
    #[serde(borrow)]
    content: &'a RawValue,
    #[serde(default, rename = "isError")]
    _is_error: bool,
    #[serde(borrow)]
    details: Option<&'a RawValue>,
}

impl ToolAnswer {
    /// Checks the params as a runtime would, so that the tool host need not wait for one.
    pub fn read(params: &Text) -> Result<Self, RpcError> {
        if params.len() + ENVELOPE_BYTES > MAX_LINE_BYTES {
            return Err(RpcError::line_too_long());
        }
        let Params { request_id, content, details, .. } = read_params(params)?;
        let refuse = |key, why| RpcError::invalid_params(format!("invalid params: {key}: {why}"));
        let Name(id) = json::read(request_id.get(), 0).map_err(|why| refuse("requestId", why))?;
        if details.is_some_and(|details| !details.get().starts_with('{')) {
            return Err(refuse("details", "expected an object".into()));
        }
        if !content.get().starts_with('"') {
            let sample = json::read(content.get(), usize::MAX);
            let Sample(parts) = sample.map_err(|why| refuse("content", why))?;
            Content::Parts(parts).check_parts()?;
        }
        let [before_id, after_id] = params.around(request_id).map(Spliced::from);
        Ok(Self { request_id: id, before_id, after_id })
    }

    /// A tool error that the gateway gives in place of an answer.
    pub fn error(why: &str) -> Self {
        Self {
            request_id: String::new(),
            before_id: r#"{"requestId":"#.into(),
            after_id: Spliced::from(r#","content":"#)
                .then(Spliced::of(why))
                .then(r#","isError":true}"#),
        }
    }

    pub fn params_for(&self, request_id: &str) -> Spliced {
        self.before_id.clone().then(Spliced::of(request_id)).then(self.after_id.clone())
    }
}

/// A short list that passes or fails the content checks just as the whole list would: its images and PDFs,
/// and one letter if it has any text.
struct Sample(Vec<Part>);

impl<'de> Deserialize<'de> for Sample {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Sample {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or an array of content parts")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut parts: A) -> Result<Self, A::Error> {
        let (mut has_text, mut images) = (false, 0);
        while let Some(part) = parts.next_element()? {
            match part {
                Part::Text { text } => has_text |= !text.trim().is_empty(),
                image => {
                    images += 1;
                    self.0.extend((images <= MAX_IMAGES).then_some(image));
                }
            }
        }
        if images > MAX_IMAGES {
            let why = format!("{images} images and PDFs are over the limit of {MAX_IMAGES}");
            return Err(A::Error::custom(why));
        }
        self.0.extend(has_text.then(|| Part::Text { text: "a".into() }));
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use jangate_protocol::rpc::ToolRespondParams;

    use super::*;

    #[test]
    fn it_takes_what_a_runtime_takes_and_changes_only_the_id() {
        let image = r#"{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}"#;
        let images = |count| format!(r#""content":[{}]"#, vec![image; count].join(","));
        for members in [
            r#""content":"""#,
            r#""content" : "a", "isError":true, "details":{"n":1.50,"requestId":"x"}"#,
            r#""content":"a","details":null"#,
            r#""content":"a","details":[]"#,
            r#""content":"a","isError":1"#,
            r#""content":"a","more":1"#,
            r#""content":null"#,
            r#""content":[]"#,
            r#""content":[{"type":"text","text":" "}]"#,
            r#""content":[{"type":"text","text":"a"},{"type":"text","text":" "}]"#,
            r#""content":[{"type":"audio"}]"#,
            r#""content":[{"type":"image_url","image_url":{"url":"https://a"}}]"#,
            &images(MAX_IMAGES),
            &images(MAX_IMAGES + 1),
        ] {
            let params = |id| format!(r#"{{{members},"requestId":"{id}"}}"#);
            let is_taken = serde_json::from_str::<ToolRespondParams>(&params("call-1"))
                .is_ok_and(|it| it.content.check_parts().is_ok());
            let passed = ToolAnswer::read(&params("call-1").into()).ok();
            let passed = passed.map(|answer| answer.params_for("host-2").joined());
            assert_eq!(passed, is_taken.then(|| params("host-2").into()), "{members}");
        }
    }
}

//! What an agent is sent for a question. No I/O.

use agent_client_protocol::v1::schema::{ContentBlock, ImageContent, PromptCapabilities};
use jangate_protocol::content::{Content, Part};
use jangate_protocol::excerpt;

use crate::history::{Body, Entry, History};

const MAX_RECAP_BYTES: usize = 200_000;
const MAX_RECAPPED_CALL_BYTES: usize = 2000;
const RECAP: &str = "This conversation has earlier messages that you have no record of. Its calls have run already.";

/// `history` ends with the question, and the agent knows its first `known` entries. Also says whether
/// an attachment is left out.
pub(super) fn blocks(
    history: &History,
    known: usize,
    takes: &PromptCapabilities,
) -> (Vec<ContentBlock>, bool) {
    let Some((question, missed)) = history.since(known).split_last() else {
        return Default::default();
    };
    let summary = history.summary.as_ref().filter(|_| known <= history.first).map(|it| &*it.text);
    let (mut blocks, mut is_cut) =
        (Vec::from_iter(recap(summary, missed).map(ContentBlock::from)), false);
    let parts = match question.content() {
        Some(Content::Parts(parts)) => parts.clone(),
        other => vec![Part::Text { text: other.map(Content::text).unwrap_or_default() }],
    };
    for part in parts {
        let (part, is_saved) = match part {
            Part::Upload { upload } => {
                blocks.push(upload.note().into());
                (upload.for_model(), true)
            }
            other => (Some(other), false),
        };
        match part {
            Some(Part::Text { text }) => blocks.push(text.into()),
            Some(Part::ImageUrl { image_url }) if takes.image => {
                blocks.extend(
                    image_url
                        .split()
                        .map(|(kind, data)| ContentBlock::Image(ImageContent::new(data, kind))),
                );
            }
            _ => is_cut |= !is_saved,
        }
    }
    (blocks, is_cut)
}

/// ACP cannot put messages into a session, so they go before the question as text. The newest are kept.
fn recap(summary: Option<&str>, missed: &[Entry]) -> Option<String> {
    let (mut lines, mut bytes) = (Vec::new(), 0);
    for line in missed.iter().rev().map(describe).chain(summary.map(|it| format!("Summary: {it}")))
    {
        if bytes >= MAX_RECAP_BYTES {
            lines.push("(Older messages are left out.)".into());
            break;
        }
        bytes += line.len();
        lines.push(excerpt(&line, MAX_RECAP_BYTES));
    }
    lines.reverse();
    (!lines.is_empty()).then(|| format!("<earlier>\n{RECAP}\n\n{}\n</earlier>", lines.join("\n\n")))
}

fn describe(entry: &Entry) -> String {
    let text = entry.content().map(Content::plain).unwrap_or_default();
    match &entry.body {
        Body::Input(_) if entry.question().is_some() => format!("User: {text}"),
        Body::Input(_) => format!("Note: {text}"),
        Body::Answer(answer) => {
            let calls = answer.calls.iter().map(|it| {
                format!("\nCalled {}: {}", it.name, excerpt(&it.arguments, MAX_RECAPPED_CALL_BYTES))
            });
            format!("Assistant: {text}{}", String::from_iter(calls))
        }
        Body::Result(_) => format!("Result: {}", excerpt(&text, MAX_RECAPPED_CALL_BYTES)),
    }
}

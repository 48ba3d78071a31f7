//! How many model tokens a text takes, without the model's tokeniser.
//!
//! Bytes say little: a token is four or five bytes of English, but one of digits. So each character
//! is priced by its kind, at what the less efficient tokenisers make of it.

use jangate_protocol::content::{Content, Part};
use jangate_protocol::event::{Message, ToolCall};
use jangate_protocol::json;
use jangate_protocol::tools::ToolSpec;
use serde_json::{Map, Value};

use crate::history::Entry;

/// Characters are priced in quarters of a token.
const TOKEN: usize = 4;
/// A longer run of letters and digits is no word, but a hash or an encoding.
const LONGEST_WORD: usize = 16;
/// For the role and the template's markers.
const TOKENS_PER_MESSAGE: usize = 5;
/// Providers scale a large image down to about this.
const TOKENS_PER_IMAGE: usize = 1600;
/// Reasoning is often encrypted, and the model reads it decrypted. So its characters say nothing.
const REASONING_BYTES_PER_TOKEN: usize = 3;
/// Spaces are not counted. This is about twice what English takes, and more for other languages.
const MOST_CHARACTERS_PER_TOKEN: usize = 7;

pub(super) fn of_text(text: &str) -> usize {
    prices(text).map(|(_, price)| price).sum::<usize>().div_ceil(TOKEN)
}

/// The longest start of `text` that takes at most `tokens`.
pub(super) fn start_within(text: &str, tokens: usize) -> &str {
    let mut spent = 0;
    let first_over = prices(text).find(|(_, price)| {
        spent += price;
        spent > tokens.saturating_mul(TOKEN)
    });
    first_over.map_or(text, |(offset, _)| &text[..offset])
}

/// Each character's offset and price.
fn prices(text: &str) -> impl Iterator<Item = (usize, usize)> {
    let (mut previous, mut run) = ('\n', 0);
    text.char_indices().map(move |(offset, character)| {
        run = if character.is_ascii_alphanumeric() { run + 1 } else { 0 };
        (offset, price(std::mem::replace(&mut previous, character), character, run))
    })
}

/// `run` counts the letters and digits in a row, up to and including `character`.
fn price(previous: char, character: char, run: usize) -> usize {
    match character {
        // Many tokenisers split a number into digits, and keep a space apart from them.
        '0'..='9' if previous == ' ' => 2 * TOKEN,
        '0'..='9' => TOKEN,
        '\u{80}'..='\u{7ff}' => TOKEN * 3 / 4,
        '\u{800}'..='\u{ffff}' => TOKEN * 3 / 2,
        '\u{10000}'.. => 3 * TOKEN,
        _ if character == previous => TOKEN / 4,
        // It is part of the next word's token.
        ' ' => 0,
        _ if run <= 1 || run > LONGEST_WORD || previous.is_ascii_digit() => TOKEN,
        'A'..='Z' if previous.is_ascii_lowercase() => TOKEN,
        _ if previous.is_ascii_uppercase() => TOKEN / 2,
        // Common short words are one token.
        _ if run <= 4 => 0,
        _ => TOKEN / 4,
    }
}

fn of_content(content: &Content, has_images: bool) -> usize {
    let images = if has_images { content.images().count() } else { 0 };
    let files: usize = content.files().map(|file| file.estimated_tokens()).sum();
    let uploads =
        content.uploads().flat_map(|it| [Some(Part::Text { text: it.note() }), it.for_model()]);
    let uploads: usize =
        uploads.flatten().map(|part| of_content(&Content::Parts(vec![part]), has_images)).sum();
    of_text(&content.text()) + images * TOKENS_PER_IMAGE + files + uploads
}

pub(super) fn of_message(message: &Message, has_images: bool) -> usize {
    let of_call = |it: &ToolCall| of_call(&it.function.name, &it.function.arguments, &it.extra);
    let rest = match message {
        Message::Assistant { tool_calls, extra, .. } => {
            of_reasoning(extra) + tool_calls.iter().map(of_call).sum::<usize>()
        }
        _ => 0,
    };
    TOKENS_PER_MESSAGE + content(message).map_or(0, |it| of_content(it, has_images)) + rest
}

pub(super) fn of_entry(entry: &Entry, has_images: bool) -> usize {
    let rest = entry.answer().map_or(0, |answer| {
        let calls = answer.calls.iter().map(|it| of_call(&it.name, &it.arguments, &it.attached));
        of_reasoning(&answer.reasoning) + calls.sum::<usize>()
    });
    TOKENS_PER_MESSAGE + entry.content().map_or(0, |it| of_content(it, has_images)) + rest
}

fn of_call(name: &str, arguments: &str, attached: &Map<String, Value>) -> usize {
    2 * TOKENS_PER_MESSAGE + of_text(name) + of_text(arguments) + of_reasoning(attached)
}

fn of_reasoning(fields: &Map<String, Value>) -> usize {
    json::encoded_len(fields) / REASONING_BYTES_PER_TOKEN
}

pub(super) fn of_tools(tools: &[ToolSpec]) -> usize {
    tools.iter().map(|tool| serde_json::to_string(tool).map_or(0, |json| of_text(&json))).sum()
}

/// A lower bound for the messages' tokens, under any tokeniser.
pub(super) fn fewest(messages: &[Message]) -> usize {
    let texts = messages.iter().filter_map(content).map(Content::text);
    texts.map(|it| it.chars().map(letters_in).sum::<usize>()).sum::<usize>()
        / MOST_CHARACTERS_PER_TOKEN
}

/// A Chinese, Japanese or Korean character takes as many tokens as several letters do.
fn letters_in(character: char) -> usize {
    match character {
        _ if character.is_whitespace() => 0,
        '\u{3040}'..='\u{d7af}' => 3,
        _ => 1,
    }
}

fn content(message: &Message) -> Option<&Content> {
    match message {
        Message::System { content } | Message::User { content } | Message::Tool { content, .. } => {
            Some(content)
        }
        Message::Assistant { content, .. } => content.as_ref(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_is_the_longest_that_fits_and_ends_between_characters() {
        let text = "Room 101: 東京 🙂 aGVsbG8gd29ybGQgYWdhaW4= ещё";
        for tokens in 0..of_text(text) {
            let start = start_within(text, tokens);
            let longer = &text[..text.ceil_char_boundary(start.len() + 1)];
            assert!(of_text(start) <= tokens && of_text(longer) > tokens, "{tokens}: {start}");
        }
        assert_eq!(start_within(text, usize::MAX), text);
    }
}

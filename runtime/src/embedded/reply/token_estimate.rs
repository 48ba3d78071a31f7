//! How many model tokens a text takes, without the model's tokeniser.
//!
//! Bytes say little: a token is four or five bytes of English, but one of digits. So each character
//! is priced by its kind, at what the less efficient tokenisers make of it.

use jangate_protocol::content::Content;
use jangate_protocol::event::{Message, ToolCall};
use jangate_protocol::tools::ToolSpec;

/// Characters are priced in quarters of a token.
const TOKEN: usize = 4;
/// A longer run of letters and digits is no word, but a hash or an encoding.
const LONGEST_WORD: usize = 16;
/// For the role and the template's markers.
const TOKENS_PER_MESSAGE: usize = 5;
/// Providers scale a large image down to about this.
const TOKENS_PER_IMAGE: usize = 1600;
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

pub(super) fn of_content(content: &Content, has_images: bool) -> usize {
    let images = if has_images { content.images().count() } else { 0 };
    let files: usize = content.files().map(|file| file.estimated_tokens()).sum();
    of_text(&content.text()) + images * TOKENS_PER_IMAGE + files
}

pub(super) fn of_message(message: &Message, has_images: bool) -> usize {
    let calls = match message {
        Message::Assistant { tool_calls, .. } => of_calls(tool_calls),
        _ => 0,
    };
    TOKENS_PER_MESSAGE + content(message).map_or(0, |it| of_content(it, has_images)) + calls
}

pub(super) fn of_calls(calls: &[ToolCall]) -> usize {
    let of_call = |it: &ToolCall| of_text(&it.function.name) + of_text(&it.function.arguments);
    calls.iter().map(|call| 2 * TOKENS_PER_MESSAGE + of_call(call)).sum()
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

//! Finds the members of JSON text at any depth, several times faster than parsing it.

pub(super) enum Found<'a> {
    /// Still escaped.
    Text(&'a [u8]),
    Object,
    Other,
}

/// Each key, with the start of its value. It takes any bytes, and stops at a string that has no end.
pub(super) fn members(mut json: &[u8]) -> impl Iterator<Item = (&[u8], Found<'_>)> {
    std::iter::from_fn(move || {
        loop {
            let start = json.iter().position(|byte| *byte == b'"')?;
            let (key, rest) = split_string(&json[start + 1..])?;
            let Some(value) = rest.trim_ascii_start().strip_prefix(b":") else {
                json = rest;
                continue;
            };
            let found;
            (found, json) = match value.trim_ascii_start() {
                [b'"', text @ ..] => {
                    split_string(text).map(|(text, rest)| (Found::Text(text), rest))?
                }
                [b'{', rest @ ..] => (Found::Object, rest),
                rest => (Found::Other, rest),
            };
            return Some((key, found));
        }
    })
}

/// `text` begins inside a string. Returns that string, and what follows its closing quote.
fn split_string(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut end = 0;
    loop {
        end += memchr::memchr2(b'"', b'\\', text.get(end..)?)?;
        if text[end] == b'"' {
            return Some((&text[..end], &text[end + 1..]));
        }
        end += 2;
    }
}

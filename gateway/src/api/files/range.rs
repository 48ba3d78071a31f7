//! What a `Range` header asks of a file. No I/O.

use std::ops::Range;

/// `None` for a header that is to be ignored: a malformed one, or one with several ranges.
/// The range is empty if the file has none of those bytes.
pub(super) fn parse(header: &str, size: u64) -> Option<Range<u64>> {
    let (_, range) =
        header.split_once('=').filter(|(unit, _)| unit.eq_ignore_ascii_case("bytes"))?;
    let (start, end) = match range.trim().split_once('-')? {
        ("", length) => (size.saturating_sub(number(length)?), size),
        (first, "") => (number(first)?, size),
        (first, last) if number(first)? > number(last)? => return None,
        (first, last) => (number(first)?, number(last)?.saturating_add(1)),
    };
    Some(start..end.min(size))
}

fn number(text: &str) -> Option<u64> {
    let is_number = !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    is_number.then(|| text.parse().unwrap_or(u64::MAX))
}

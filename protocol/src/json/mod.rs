//! JSON from outside: mending it, and keeping its cost near its size.

mod bounded;
mod fingerprint;

use std::ops::Range;

use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Number, Value};

pub use self::bounded::{read, read_with_long_keys, try_read};
pub use self::fingerprint::Fingerprint;

/// The most values that are ever parsed into a tree, where each takes about a hundred bytes.
pub const MAX_VALUES: usize = 100_000;

/// Turns each escape of half a surrogate pair into `\ufffd`, which is as long.
///
/// JavaScript writes these for text that was cut inside an emoji, and no Rust string can hold one.
pub fn repair(json: &mut [u8]) {
    let unit = |json: &[u8], at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut at = 0;
    while let Some(found) = json.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found;
        at += match unit(json, at) {
            Some(0xd800..=0xdbff) if matches!(unit(json, at + 6), Some(0xdc00..=0xdfff)) => 12,
            Some(0xd800..=0xdfff) => {
                json[at + 2..at + 6].copy_from_slice(b"fffd");
                6
            }
            _ => 2,
        };
    }
}

/// [`repair`] for text.
pub fn repaired(json: String) -> String {
    let mut bytes = json.into_bytes();
    repair(&mut bytes);
    String::from_utf8(bytes).expect("ASCII took the place of ASCII")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TooManyValues;

impl std::fmt::Display for TooManyValues {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the JSON is over the limit of {MAX_VALUES} values")
    }
}

impl std::error::Error for TooManyValues {}

/// Counts the members of all lists and objects, without parsing, and stops at [`MAX_VALUES`].
pub fn check_values(json: &str) -> Result<(), TooManyValues> {
    let (mut rest, mut values) = (json.as_bytes(), 0);
    while let Some((byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b',' | b'[' | b'{' if values == MAX_VALUES => return Err(TooManyValues),
            b',' | b'[' | b'{' => values += 1,
            b'"' => rest = after_string(rest),
            _ => {}
        }
    }
    Ok(())
}

fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[at] == b'"' {
            return &rest[at + 1..];
        }
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    &[]
}

/// Where the numbers are in valid JSON.
fn numbers(json: &str) -> impl Iterator<Item = Range<usize>> {
    let mut rest = json.as_bytes();
    std::iter::from_fn(move || {
        loop {
            match rest {
                [] => return None,
                [b'-' | b'0'..=b'9', ..] => break,
                [b'"', after @ ..] => rest = after_string(after),
                [_, after @ ..] => rest = after,
            }
        }
        let start = json.len() - rest.len();
        let length = rest.iter().take_while(|it| b"0123456789+-.eE".contains(it)).count();
        rest = &rest[length..];
        Some(start..start + length)
    })
}

/// Parses outside JSON into a tree, unless it has too many values.
pub fn tree(json: &str) -> serde_json::Result<Value> {
    check_values(json).map_err(de::Error::custom)?;
    serde_json::from_str(json)
}

/// The length of a value's JSON. A buffer that starts at this size is never copied to grow.
pub fn encoded_len(value: &impl Serialize) -> usize {
    struct Counter(usize);
    impl std::io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    let _ = serde_json::to_writer(&mut counter, value);
    counter.0
}

/// An object that is only passed on, so it stays text, on one line.
#[derive(Debug, Clone, Serialize)]
pub struct Object(Box<RawValue>);

impl Object {
    pub fn get(&self) -> &str {
        self.0.get()
    }

    /// For a field of a tagged enum, where serde has already parsed the text.
    pub(crate) fn from_parsed<'de, D: Deserializer<'de>>(parsed: D) -> Result<Self, D::Error> {
        Map::deserialize(parsed).map(Self::from)
    }
}

impl From<Map<String, Value>> for Object {
    fn from(map: Map<String, Value>) -> Self {
        Self(serde_json::value::to_raw_value(&map).expect("a map has string keys"))
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        if !raw.get().starts_with('{') {
            return Err(de::Error::custom("expected an object"));
        }
        if !raw.get().contains('\n') {
            return Ok(Self(raw));
        }
        RawValue::from_string(raw.get().replace('\n', " ")).map(Self).map_err(de::Error::custom)
    }
}

/// Any value that is only passed on, so it stays text.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Unparsed(Box<RawValue>);

impl Unparsed {
    /// What [`tree`] reads, on one line and with each key once. A tree rounds long numbers, so each
    /// number gets back the digits that it was written with.
    pub fn compact(json: &str) -> serde_json::Result<Self> {
        let rounded = tree(json)?.to_string();
        let (mut exact, mut copied) = (String::with_capacity(rounded.len()), 0);
        for (place, written) in numbers(&rounded).zip(numbers(json)) {
            let written = &json[written];
            // After a repeated key, the two texts may no longer have their numbers in the same order.
            if written.parse::<Number>().ok() == rounded[place.clone()].parse().ok() {
                exact.extend([&rounded[copied..place.start], written]);
                copied = place.end;
            }
        }
        RawValue::from_string(exact + &rounded[copied..]).map(Self)
    }

    pub fn get(&self) -> &str {
        self.0.get()
    }

    /// For an optional field in which `null` is a value like any other.
    pub fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Self>, D::Error> {
        Self::deserialize(field).map(Some)
    }
}

impl PartialEq for Unparsed {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

#[cfg(test)]
impl schemars::JsonSchema for Object {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        Map::<String, Value>::schema_name()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        Map::<String, Value>::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_pair_is_replaced_and_nothing_else_is() {
        for (json, text) in [
            (r#""trip \ud83d""#, "trip \u{fffd}"),
            (r#""\uDE00 on""#, "\u{fffd} on"),
            (r#""\ud83d\ud83d\ude00\ude00""#, "\u{fffd}😀\u{fffd}"),
            (r#""\ud83d\u0041\ud83d\n""#, "\u{fffd}A\u{fffd}\n"),
            (r#""\\ud83d \\\ud83d""#, "\\ud83d \\\u{fffd}"),
        ] {
            assert_eq!(tree(&repaired(json.into())).unwrap(), text, "{json}");
        }
        for cut in ["\\", "\\u", "\\ud83", "\\é", "\\ué00é"] {
            assert_eq!(repaired(cut.into()), cut);
        }
    }

    #[test]
    fn values_are_counted_outside_strings_only() {
        let list = |count: usize| format!("[{}0]", "0,".repeat(count - 1));
        assert_eq!(check_values(&list(MAX_VALUES)), Ok(()));
        assert_eq!(check_values(&list(MAX_VALUES + 1)), Err(TooManyValues));
        assert_eq!(check_values(&format!(r#""\"{}""#, list(MAX_VALUES + 1))), Ok(()));
        assert_eq!(check_values(&format!(r#"["\\",{}]"#, list(MAX_VALUES))), Err(TooManyValues));
    }
}

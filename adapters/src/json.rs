//! Reading and writing a frontend's JSON without a tree, which would take many times its size.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use jangate_protocol::json::MAX_VALUES;
use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Reads a request's body, or an object in it, naming the field that is wrong.
pub fn parse<'a, T: Deserialize<'a>>(object: &'a [u8]) -> Result<T, String> {
    jangate_protocol::json::read(as_object(object)?, MAX_VALUES)
}

/// Refuses a list, which serde would otherwise read into a struct by position.
fn as_object(json: &[u8]) -> Result<&str, &'static str> {
    let text = str::from_utf8(json).map_err(|_| "the body is not UTF-8")?;
    Some(text).filter(|text| text.trim_start().starts_with('{')).ok_or("expected a JSON object")
}

pub(crate) fn read<'a, T: Deserialize<'a>>(json: &'a RawValue) -> Result<T, String> {
    jangate_protocol::json::read(json.get(), MAX_VALUES)
}

/// A chat's messages, each still unparsed.
pub(crate) type Messages<'a> = List<&'a RawValue, MAX_VALUES>;

/// [`parse`] with no limit on values, for a type whose lists are all [`List`]s with limits of their own.
pub(crate) fn parse_post<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, String> {
    jangate_protocol::json::read(as_object(body)?, usize::MAX)
}

/// The most parts, calls or other items that are held at once.
pub(crate) const MAX_ITEMS: usize = 10_000;

/// A list that is refused as soon as it is too long. A parsed item takes far more memory than `{}`.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct List<T, const MAX: usize = MAX_ITEMS>(pub(crate) Vec<T>);

impl<T, const MAX: usize> IntoIterator for List<T, MAX> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for List<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T, const MAX: usize>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>, const MAX: usize> de::Visitor<'de> for Visitor<T, MAX> {
            type Value = List<T, MAX>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list")
            }

            fn visit_seq<A: de::SeqAccess<'de>>(
                self,
                mut list: A,
            ) -> Result<Self::Value, A::Error> {
                let mut items = Vec::new();
                while let Some(item) = list.next_element()? {
                    if items.len() == MAX {
                        return Err(de::Error::custom(format!(
                            "the list is over the limit of {MAX} items"
                        )));
                    }
                    items.push(item);
                }
                Ok(List(items))
            }
        }
        deserializer.deserialize_seq(Visitor(PhantomData))
    }
}

/// Parses a list's items one at a time, so the list can have any length.
pub(crate) fn for_each<'a, T: Deserialize<'a>>(
    list: &'a RawValue,
    take: impl FnMut(T) -> Result<(), String>,
) -> Result<(), String> {
    struct Visitor<T, F>(F, PhantomData<T>);
    impl<'de, T: Deserialize<'de>, F: FnMut(T) -> Result<(), String>> de::Visitor<'de>
        for Visitor<T, F>
    {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
            while let Some(item) = list.next_element()? {
                read(item).and_then(&mut self.0).map_err(de::Error::custom)?;
            }
            Ok(())
        }
    }
    // Checked here because serde's error would quote the whole of a long string.
    let json = Some(list.get()).filter(|json| json.starts_with('[')).ok_or("expected a list")?;
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.deserialize_seq(Visitor(take, PhantomData)).map_err(|error| error.to_string())
}

/// An object's members in their order, refused as soon as there are too many.
pub(crate) struct Members<T, const MAX: usize>(pub(crate) Vec<(String, T)>);

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for Members<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T, const MAX: usize>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>, const MAX: usize> de::Visitor<'de> for Visitor<T, MAX> {
            type Value = Members<T, MAX>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::new();
                while let Some(member) = map.next_entry()? {
                    if members.len() == MAX {
                        return Err(de::Error::custom(format!(
                            "the object is over the limit of {MAX} keys"
                        )));
                    }
                    members.push(member);
                }
                Ok(Members(members))
            }
        }
        deserializer.deserialize_map(Visitor(PhantomData))
    }
}

/// A string's text, or any other value's JSON.
pub(crate) fn as_text(value: &RawValue) -> String {
    let json = value.get();
    json.starts_with('"')
        .then(|| serde_json::from_str(json).ok())
        .flatten()
        .unwrap_or_else(|| json.into())
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum TextOrJson<'a> {
    Text(&'a str),
    Json(&'a RawValue),
}

/// A tool's text as a value, if it is the JSON of an object or a list.
pub(crate) fn as_value(text: &str) -> TextOrJson<'_> {
    let json = text.trim_start().starts_with(['{', '[']).then(|| serde_json::from_str(text).ok());
    json.flatten().map_or(TextOrJson::Text(text), TextOrJson::Json)
}

/// Adds a member to an object without copying its value, as `json!` would.
pub(crate) fn with(
    object: impl Serialize,
    key: &'static str,
    value: impl Serialize,
) -> impl Serialize {
    #[derive(Serialize)]
    struct With<O, V> {
        #[serde(flatten)]
        object: O,
        #[serde(flatten)]
        member: BTreeMap<&'static str, V>,
    }
    With { object, member: BTreeMap::from([(key, value)]) }
}

pub(crate) fn write(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("all keys are strings, and memory takes any write");
}

/// Unparsed JSON can have line breaks between its values, and each would end a record or an event.
pub(crate) fn write_on_one_line(out: &mut Vec<u8>, value: &impl Serialize) {
    let start = out.len();
    write(out, value);
    if memchr::memchr2(b'\n', b'\r', &out[start..]).is_some() {
        out[start..].iter_mut().filter(|it| matches!(it, b'\n' | b'\r')).for_each(|it| *it = b' ');
    }
}

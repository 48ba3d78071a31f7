//! Typed reading whose cost does not depend on what the JSON holds.
//!
//! Left alone, serde fills a list with as many tiny values as it is sent, and quotes a misplaced
//! string in its error whole, at up to six times its size.

use std::cell::Cell;
use std::fmt;

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::brief;

const MAX_KEY_BYTES: usize = 4096;
const MAX_QUOTE_BYTES: usize = 512;

/// Reads `T` from at most `max_values` members of lists and objects. Those inside what `T` skips,
/// or keeps as text, do not count. An error is short, and names the key that is wrong.
pub fn read<'a, T: Deserialize<'a>>(json: &'a str, max_values: usize) -> Result<T, String> {
    read_within(json, &Budget::new(max_values))
}

/// Like [`read`], but a key may have any length. For types that hold a client's own JSON, such as
/// a tool's schema.
pub fn read_with_long_keys<'a, T: Deserialize<'a>>(
    json: &'a str,
    max_values: usize,
) -> Result<T, String> {
    read_within(json, &Budget { max_key_bytes: usize::MAX, ..Budget::new(max_values) })
}

fn read_within<'a, T: Deserialize<'a>>(json: &'a str, budget: &Budget) -> Result<T, String> {
    let mut parser = serde_json::Deserializer::from_str(json);
    let value = serde_path_to_error::deserialize(budget.guard(&mut parser))
        .map_err(|error| brief(error, MAX_KEY_BYTES))?;
    parser.end().map(|()| value).map_err(|error| error.to_string())
}

/// Like [`read`], but faster, because it does not track where an error is.
pub fn try_read<'a, T: Deserialize<'a>>(json: &'a str, max_values: usize) -> Option<T> {
    let (mut parser, budget) = (serde_json::Deserializer::from_str(json), Budget::new(max_values));
    let value = T::deserialize(budget.guard(&mut parser)).ok()?;
    parser.end().ok().map(|()| value)
}

struct Budget {
    limit: usize,
    max_key_bytes: usize,
    spent: Cell<usize>,
}

impl Budget {
    fn new(limit: usize) -> Self {
        Self { limit, max_key_bytes: MAX_KEY_BYTES, spent: Cell::new(0) }
    }

    fn guard<T>(&self, inner: T) -> Guard<'_, T> {
        Guard { inner, budget: self, is_key: false }
    }

    fn spend_on<T, E: de::Error>(&self, member: Option<T>) -> Result<Option<T>, E> {
        self.spent.set(self.spent.get() + usize::from(member.is_some()));
        match self.limit {
            limit if self.spent.get() > limit => {
                Err(E::custom(format_args!("the JSON is over the limit of {limit} values")))
            }
            _ => Ok(member),
        }
    }
}

/// Stands between the parser and the type, in each role that serde has.
struct Guard<'b, T> {
    inner: T,
    budget: &'b Budget,
    is_key: bool,
}

impl<'b, T> Guard<'b, T> {
    fn pass_to<U>(self, next: U) -> (T, Guard<'b, U>) {
        (self.inner, Guard { inner: next, budget: self.budget, is_key: self.is_key })
    }

    fn visit_text<V, E: de::Error>(
        self,
        bytes: usize,
        visit: impl FnOnce(T) -> Result<V, Quote>,
    ) -> Result<V, E> {
        if self.is_key && bytes > self.budget.max_key_bytes {
            return Err(E::custom(format_args!("a key is over {MAX_KEY_BYTES} bytes")));
        }
        visit(self.inner).map_err(E::custom)
    }
}

/// An error about a string, which holds only the start of it.
#[derive(Debug)]
struct Quote(String);

impl fmt::Display for Quote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Quote {}

impl de::Error for Quote {
    fn custom<M: fmt::Display>(message: M) -> Self {
        Self(brief(message, MAX_QUOTE_BYTES))
    }
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Guard<'_, D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let (parser, visitor) = self.pass_to(visitor);
        parser.deserialize_any(visitor)
    }

    // Or the parser would write the error for a wrong type itself.
    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map struct identifier
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let (parser, visitor) = self.pass_to(visitor);
        parser.deserialize_option(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        let (parser, visitor) = self.pass_to(visitor);
        parser.deserialize_newtype_struct(name, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.deserialize_any(Variant(visitor))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_ignored_any(visitor)
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Guard<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<S::Value, D::Error> {
        let (seed, parser) = self.pass_to(parser);
        seed.deserialize(parser)
    }
}

macro_rules! visit_scalars {
    ($($visit:ident($scalar:ty)),*) => {
        $(fn $visit<E: de::Error>(self, scalar: $scalar) -> Result<V::Value, E> {
            self.inner.$visit(scalar)
        })*
    };
}

macro_rules! visit_strings {
    ($($visit:ident($text:ty)),*) => {
        $(fn $visit<E: de::Error>(self, text: $text) -> Result<V::Value, E> {
            self.visit_text(text.len(), |visitor| visitor.$visit(text))
        })*
    };
}

macro_rules! visit_nested {
    ($($visit:ident($role:ident)),*) => {
        $(fn $visit<A: $role<'de>>(self, nested: A) -> Result<V::Value, A::Error> {
            self.inner.$visit(self.budget.guard(nested))
        })*
    };
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Guard<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    visit_scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));
    visit_strings!(visit_str(&str), visit_borrowed_str(&'de str), visit_string(String));
    visit_nested!(
        visit_some(Deserializer),
        visit_newtype_struct(Deserializer),
        visit_seq(SeqAccess),
        visit_map(MapAccess)
    );

    fn visit_none<E: de::Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    fn visit_unit<E: de::Error>(self) -> Result<V::Value, E> {
        self.inner.visit_unit()
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Guard<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.budget.spend_on(self.inner.next_element_seed(self.budget.guard(seed))?)
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Guard<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let seed = Guard { inner: seed, budget: self.budget, is_key: true };
        self.budget.spend_on(self.inner.next_key_seed(seed)?)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(self.budget.guard(seed))
    }
}

/// Reads an enum from a name, or from an object whose one key is the name.
struct Variant<V>(V);

impl<'de, V: Visitor<'de>> Visitor<'de> for Variant<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<V::Value, E> {
        self.0.visit_enum(StrDeserializer::new(name))
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<V::Value, A::Error> {
        self.0.visit_enum(MapAccessDeserializer::new(members))
    }
}

#[cfg(test)]
mod tests {
    use std::borrow::Cow;

    use serde_json::Value;
    use serde_json::value::RawValue;

    use super::*;

    #[derive(Debug, Deserialize)]
    enum Kind {
        Plain,
        Sized(u8),
    }

    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "compared through `Debug`")]
    struct Sample<'a> {
        #[serde(borrow, default)]
        name: Cow<'a, str>,
        flag: Option<bool>,
        kinds: Option<Vec<Kind>>,
        #[serde(borrow)]
        raw: Option<&'a RawValue>,
        boxed: Option<Box<RawValue>>,
        tree: Option<Value>,
    }

    #[test]
    fn it_reads_what_serde_json_reads() {
        for json in [
            r#"{"name":"a\n","flag":true,"kinds":["Plain",{"Sized":3}],"raw":[1, 2],"boxed":"x"}"#,
            r#"{"flag":null,"tree":{"a":[1,-2,0.5,null,"é"]},"other":{}}"#,
            r#"{"flag":1}"#,
            r#"{"kinds":["Sized"]}"#,
            r#"{} {}"#,
        ] {
            let expected = format!("{:?}", serde_json::from_str::<Sample>(json).ok());
            assert_eq!(format!("{:?}", read::<Sample>(json, 99).ok()), expected);
            assert_eq!(format!("{:?}", try_read::<Sample>(json, 99)), expected);
        }
        let kinds = read::<Vec<Kind>>(r#"[{"Sized":3}]"#, 2).unwrap();
        assert!(matches!(kinds[..], [Kind::Sized(3)]));
    }

    #[test]
    fn only_values_that_are_built_count() {
        let with = |key: &str| format!(r#"{{"{key}":[0,[0],0]}}"#);
        assert!(read::<Sample>(&with("tree"), 5).is_ok());
        assert!(read::<Sample>(&with("tree"), 4).unwrap_err().contains("limit of 4 values"));
        assert!(read::<Sample>(&with("raw"), 2).is_ok());
        assert!(read::<Sample>(&with("other"), 1).is_ok());
    }

    #[test]
    fn an_error_names_the_key_and_quotes_little() {
        let long = "\u{7f}".repeat(100_000);
        for (json, start) in [
            (format!(r#"{{"flag":"{long}"}}"#), "flag: invalid type: string"),
            (format!(r#"{{"kinds":"{long}\n"}}"#), "kinds: invalid type: string"),
            (format!(r#"{{"kinds":["{long}"]}}"#), "kinds[0]: unknown variant"),
            (format!(r#"{{"kinds":[{{"Plain":"{long}"}}]}}"#), "kinds[0]"),
            (format!(r#"{{"tree":{{"{long}":0}}}}"#), "tree.?: a key is over"),
        ] {
            let error = read::<Sample>(&json, 99).unwrap_err();
            assert!(error.starts_with(start) && error.len() < 700, "{error:.99}");
        }
    }
}

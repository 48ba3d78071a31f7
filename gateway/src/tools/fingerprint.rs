//! A hash of JSON's meaning, taken without building it.

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};

/// Equal for equal JSON, whatever its spacing, escapes and key order. It holds within one process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub(super) fn of(value: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one(value))
    }
}

fn hash(kind: &str, value: impl Hash) -> Fingerprint {
    Fingerprint::of((kind, value))
}

impl<'de> Deserialize<'de> for Fingerprint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Hashing)
    }
}

struct Hashing;

macro_rules! hash_scalars {
    ($($slot:ident($scalar:ty)),*) => {
        $(fn $slot<E>(self, scalar: $scalar) -> Result<Fingerprint, E> {
            Ok(hash(stringify!($scalar), scalar))
        })*
    };
}

impl<'de> Visitor<'de> for Hashing {
    type Value = Fingerprint;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    hash_scalars!(visit_bool(bool), visit_u64(u64), visit_i64(i64), visit_str(&str));

    fn visit_f64<E>(self, number: f64) -> Result<Fingerprint, E> {
        Ok(hash("f64", number.to_bits()))
    }

    fn visit_unit<E>(self) -> Result<Fingerprint, E> {
        Ok(hash("null", ()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Fingerprint, A::Error> {
        let mut list = hash("list", ());
        while let Some(item) = items.next_element::<Fingerprint>()? {
            list = hash("list", (list, item));
        }
        Ok(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Fingerprint, A::Error> {
        let mut sum = 0_u64;
        while let Some(member) = members.next_entry::<Fingerprint, Fingerprint>()? {
            sum = sum.wrapping_add(hash("member", member).0);
        }
        Ok(hash("object", sum))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn two_texts_have_one_fingerprint_exactly_when_they_mean_the_same() {
        let texts = [
            r#"{"a":[1,2],"b":"é"}"#,
            r#"{ "b":"\u00e9", "a":[1, 2] }"#,
            r#"{"a":[2,1],"b":"é"}"#,
            r#"{"b":[1,2],"a":"é"}"#,
            r#"{"a":[[1],2],"b":"é"}"#,
            "{}",
            "[]",
            "null",
            "0",
            "false",
            "0.5",
            r#""0""#,
        ];
        let read = |text| {
            let tree = serde_json::from_str::<Value>(text).unwrap();
            (serde_json::from_str::<Fingerprint>(text).unwrap(), tree)
        };
        for (a, b) in texts.iter().flat_map(|a| texts.iter().map(|b| (read(a), read(b)))) {
            assert_eq!(a.0 == b.0, a.1 == b.1, "{} and {}", a.1, b.1);
        }
    }
}

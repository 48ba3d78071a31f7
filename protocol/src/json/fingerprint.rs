//! A hash of what JSON means, computed without building a tree.

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};

/// Deserialize JSON into this to compare it with other JSON. Spacing, escapes, key order and the
/// spelling of numbers make no difference: numbers are compared as JavaScript reads them.
///
/// The hash is keyed at random in each process, so never store it or send it to another node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(u64);

impl Fingerprint {
    /// The fingerprint of a Rust value, such as a tuple of other fingerprints.
    pub fn of(value: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one(value))
    }
}

impl<'de> Deserialize<'de> for Fingerprint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Hashing)
    }
}

struct Hashing;

impl<'de> Visitor<'de> for Hashing {
    type Value = Fingerprint;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Fingerprint, E> {
        Ok(Fingerprint::of("null"))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Fingerprint, E> {
        Ok(Fingerprint::of(("bool", value)))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Fingerprint, E> {
        self.visit_f64(number as f64)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Fingerprint, E> {
        self.visit_f64(number as f64)
    }

    fn visit_f64<E>(self, number: f64) -> Result<Fingerprint, E> {
        // Adding zero turns -0 into 0.
        Ok(Fingerprint::of(("number", (number + 0.0).to_bits())))
    }

    fn visit_str<E>(self, text: &str) -> Result<Fingerprint, E> {
        Ok(Fingerprint::of(("string", text)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Fingerprint, A::Error> {
        let mut list = Fingerprint::of("list");
        while let Some(item) = items.next_element::<Fingerprint>()? {
            list = Fingerprint::of(("list", list, item));
        }
        Ok(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Fingerprint, A::Error> {
        // A sum does not depend on the order of the members.
        let mut sum = 0_u64;
        while let Some(member) = members.next_entry::<Fingerprint, Fingerprint>()? {
            sum = sum.wrapping_add(Fingerprint::of(member).0);
        }
        Ok(Fingerprint::of(("object", sum)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_texts_have_one_fingerprint_exactly_when_they_mean_the_same() {
        let groups: [&[&str]; 13] = [
            &[r#"{"a":[1,2],"b":"é"}"#, r#"{ "b":"\u00e9", "a":[1.0, 2] }"#],
            &[r#"{"a":[2,1],"b":"é"}"#],
            &[r#"{"b":[1,2],"a":"é"}"#],
            &[r#"{"a":[[1],2],"b":"é"}"#],
            &[r#"{"a":1,"a":1}"#],
            &["{}", "{ }"],
            &["[]"],
            &["null"],
            &["0", "-0", "0.0"],
            &["-100", "-1e2"],
            &["false"],
            &["0.5"],
            &[r#""0""#],
        ];
        let texts = || {
            let numbered = groups.iter().enumerate();
            numbered.flat_map(|(group, texts)| texts.iter().map(move |text| (group, *text)))
        };
        let read = |text| serde_json::from_str::<Fingerprint>(text).unwrap();
        for ((a_group, a), (b_group, b)) in texts().flat_map(|a| texts().map(move |b| (a, b))) {
            assert_eq!(read(a) == read(b), a_group == b_group, "{a} and {b}");
        }
    }
}

//! Refuses JSON that two parsers could read in two ways.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use jangate_protocol::excerpt;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::MAX_NAME_BYTES;

/// serde_json takes an object with such a key as an order to parse its value again.
const MAGIC_KEY_PREFIX: &str = "$serde_json::private::";

/// The keys that the gateway needs from nearly every frame. Keeping them saves a second pass.
const KEPT_KEYS: [&str; 12] = [
    "jsonrpc",
    "id",
    "method",
    "params",
    "requestId",
    "decision",
    "sessionId",
    "threadId",
    "history",
    "maxSteps",
    "outputSchema",
    "runId",
];
/// The frame, its members, and those of its params.
const KEPT_LEVELS: u8 = 3;

/// Decodes every string and number, and returns the tree with only [`KEPT_KEYS`], empty arrays, and
/// the start of long strings. Nesting is held to serde_json's limit.
pub(super) fn outline(json: &str) -> serde_json::Result<Value> {
    let mut keys = Keys::default();
    let mut walk = || {
        keys.open.clear();
        let mut deserializer = serde_json::Deserializer::from_str(json);
        let walker = Unambiguous { kept_levels: KEPT_LEVELS, keys: &mut keys };
        let outline = walker.deserialize(&mut deserializer);
        (outline.and_then(|outline| deserializer.end().map(|()| outline)), keys.repeated.is_some())
    };
    match walk() {
        // The second walk stops at the key that the first found twice, and names it.
        (Err(_), true) => walk().0,
        (outline, _) => outline,
    }
}

/// Keys are held as hashes, since an object can have millions. Nobody knows the hasher's seed, so
/// two cannot be made to collide.
#[derive(Default)]
struct Keys {
    hasher: RandomState,
    /// The keys of the objects that are being read, the innermost last.
    open: Vec<u64>,
    repeated: Option<u64>,
}

impl Keys {
    /// Closes the object whose keys begin at `start`, and says whether they all differ.
    fn close(&mut self, start: usize) -> bool {
        let keys = &mut self.open[start..];
        keys.sort_unstable();
        let repeated = keys.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0]);
        self.repeated = self.repeated.or(repeated);
        self.open.truncate(start);
        repeated.is_none()
    }
}

/// Notes a key, and gives it back if it is one to keep.
impl<'de> DeserializeSeed<'de> for &mut Keys {
    type Value = Option<&'static str>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for &mut Keys {
    type Value = Option<&'static str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<Self::Value, E> {
        let refuse = |why| E::custom(format_args!("{why} key `{}`", excerpt(key, 100)));
        let hash = self.hasher.hash_one(key);
        if key.starts_with(MAGIC_KEY_PREFIX) {
            return Err(refuse("reserved"));
        } else if self.repeated == Some(hash) {
            return Err(refuse("duplicate"));
        }
        self.open.push(hash);
        Ok(KEPT_KEYS.iter().find(|kept| **kept == key).copied())
    }
}

struct Unambiguous<'k> {
    kept_levels: u8,
    keys: &'k mut Keys,
}

impl<'de> DeserializeSeed<'de> for Unambiguous<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($visit:ident($scalar:ty)),*) => {
        $(fn $visit<E>(self, scalar: $scalar) -> Result<Value, E> {
            Ok(if self.kept_levels > 0 { scalar.into() } else { Value::Null })
        })*
    };
}

impl<'de> Visitor<'de> for Unambiguous<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_bool(bool), visit_u64(u64), visit_i64(i64), visit_f64(f64));

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(if self.kept_levels > 0 { excerpt(text, MAX_NAME_BYTES).into() } else { Value::Null })
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let Self { keys, .. } = self;
        while items.next_element_seed(Unambiguous { kept_levels: 0, keys })?.is_some() {}
        Ok(Value::Array(Vec::new()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let Self { keys, kept_levels } = self;
        let (start, mut kept) = (keys.open.len(), Map::new());
        while let Some(key) = entries.next_key_seed(&mut *keys)? {
            let key = key.filter(|_| kept_levels > 1);
            let kept_levels = key.map_or(0, |_| kept_levels - 1);
            let value = entries.next_value_seed(Unambiguous { kept_levels, keys })?;
            if let Some(key) = key {
                kept.insert(key.into(), value);
            }
        }
        keys.close(start).then_some(kept.into()).ok_or_else(|| A::Error::custom("duplicate key"))
    }
}

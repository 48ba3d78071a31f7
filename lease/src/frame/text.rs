//! JSON that stays text, so that a frame's large parts are passed on without a tree or a copy.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytes::Bytes;
use jangate_protocol::json;
use jangate_protocol::jsonrpc::RpcError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use smallvec::{SmallVec, smallvec};

use super::{MAX_BUILT_VALUES, MAX_SMALL_BYTES, read_params};

/// A message up to this size is copied into one piece, to be written in one call.
const MAX_JOINED_BYTES: usize = 64 * 1024;

/// A part of a frame, which shares the frame's memory.
#[derive(Debug, Clone)]
pub struct Text {
    whole: Arc<String>,
    range: Range<usize>,
}

impl Text {
    fn range_of(&self, inner: &str) -> Range<usize> {
        let start = inner.as_ptr().addr() - self.whole.as_ptr().addr();
        start..start + inner.len()
    }

    fn at(&self, range: Range<usize>) -> Self {
        Self { whole: self.whole.clone(), range }
    }

    /// `inner` has been read from this text.
    pub fn part(&self, inner: &RawValue) -> Self {
        self.at(self.range_of(inner.get()))
    }

    /// What comes before and after `inner`, which has been read from this text.
    pub fn around(&self, inner: &RawValue) -> [Self; 2] {
        let Range { start, end } = self.range_of(inner.get());
        [self.at(self.range.start..start), self.at(end..self.range.end)]
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self { range: 0..text.len(), whole: Arc::new(text) }
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.whole[self.range.clone()]
    }
}

impl AsRef<[u8]> for Text {
    fn as_ref(&self) -> &[u8] {
        self.as_bytes()
    }
}

/// An object whose values stay as they were written.
#[derive(Debug, Clone, Default)]
pub struct Members(pub BTreeMap<String, Text>);

impl Members {
    pub fn of(object: &Text) -> Result<Self, RpcError> {
        let members: BTreeMap<String, &RawValue> = read_params(object)?;
        Ok(Self(members.into_iter().map(|(key, value)| (key, object.part(value))).collect()))
    }

    /// `None` if it is absent or null.
    pub fn text(&self, key: &str) -> Option<&Text> {
        self.0.get(key).filter(|value| ***value != *"null")
    }

    /// Reads a member that has no reason to be large.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, RpcError> {
        let read = |value: &Text| match value.len() {
            ..=MAX_SMALL_BYTES => json::read(value, MAX_BUILT_VALUES),
            _ => Err(format!("it is too long: the limit is {MAX_SMALL_BYTES} bytes")),
        };
        let refuse = |why| RpcError::invalid_params(format!("invalid params: {key}: {why}"));
        self.text(key).map(read).transpose().map_err(refuse)
    }

    /// To be changed, and given to [`Spliced::object`].
    pub fn draft(&self) -> BTreeMap<&str, Spliced> {
        self.0.iter().map(|(key, value)| (&**key, value.clone().into())).collect()
    }
}

/// JSON text in pieces.
#[derive(Debug, Clone, Default)]
pub struct Spliced(Pieces);

/// Most frames are one piece and a newline, which then need no allocation.
type Pieces = SmallVec<[Bytes; 2]>;

impl From<Bytes> for Spliced {
    fn from(piece: Bytes) -> Self {
        Self(smallvec![piece])
    }
}

impl From<String> for Spliced {
    fn from(piece: String) -> Self {
        Bytes::from(piece).into()
    }
}

impl From<Text> for Spliced {
    fn from(piece: Text) -> Self {
        Bytes::from_owner(piece).into()
    }
}

impl From<&'static str> for Spliced {
    fn from(piece: &'static str) -> Self {
        Bytes::from(piece).into()
    }
}

impl Spliced {
    pub fn of(value: impl Serialize) -> Self {
        Bytes::from(serde_json::to_vec(&value).unwrap_or_else(|_| b"null".into())).into()
    }

    pub fn then(mut self, more: impl Into<Self>) -> Self {
        self.0.extend(more.into().0);
        self
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::from("[").then(Self::with_commas(items)).then("]")
    }

    pub fn object<'a>(members: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let members = members.into_iter().map(|(key, value)| Self::of(key).then(":").then(value));
        Self::from("{").then(Self::with_commas(members)).then("}")
    }

    fn with_commas(items: impl IntoIterator<Item = Self>) -> Self {
        items.into_iter().reduce(|all, next| all.then(",").then(next)).unwrap_or_default()
    }

    pub fn request(id: impl Serialize, method: &str, params: Self) -> Self {
        let (version, id, method) = (r#""2.0""#.into(), Self::of(id), Self::of(method));
        Self::object([("jsonrpc", version), ("id", id), ("method", method), ("params", params)])
    }

    #[expect(clippy::len_without_is_empty, reason = "no JSON text is empty")]
    pub fn len(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }

    pub fn joined(&self) -> Bytes {
        match &self.0[..] {
            [whole] => whole.clone(),
            pieces => pieces.concat().into(),
        }
    }

    /// What to write, in order.
    pub fn into_writes(self) -> Pieces {
        if self.len() <= MAX_JOINED_BYTES {
            smallvec![self.joined()]
        } else {
            self.0.into_iter().filter(|piece| !piece.is_empty()).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewritten_object_keeps_its_other_values_as_written_and_in_place() {
        let large = format!("[{}1.50]", "0, ".repeat(MAX_JOINED_BYTES));
        let object = Text::from(format!(r#"{{"\u0061": {large}, "b": 1, "c": null}}"#));
        let members = Members::of(&object).unwrap();
        assert_eq!((members.get("b"), members.get::<u8>("c")), (Ok(Some(1)), Ok(None)));
        assert!(members.get::<Vec<f64>>("a").unwrap_err().message.contains("a: it is too long"));

        let mut draft = members.draft();
        draft.insert("b", Spliced::list([Spliced::of("\""), Spliced::list([])]));
        let writes = Spliced::object(draft).into_writes();
        assert_eq!(
            writes.concat(),
            format!(r#"{{"a":{large},"b":["\"",[]],"c":null}}"#).as_bytes()
        );
        assert!(writes.iter().any(|piece| piece.as_ptr() == members.0["a"].as_ptr()));
    }
}

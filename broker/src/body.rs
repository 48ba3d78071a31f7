//! A request's body: read within its limits, and held once however it is changed.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use jangate_protocol::broker::Kind;
use jangate_protocol::excerpt;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::timeout;

use crate::Room;
use crate::refusal::Refusal;

const READ_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_MEMBERS: usize = 256;
pub(crate) const MAX_NAME_BYTES: usize = 512;

/// Its room is free again once the last slice of it is dropped.
struct Held {
    bytes: Vec<u8>,
    room: Box<dyn Room>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(crate) async fn read(
    body: &mut Incoming,
    limit: usize,
    room: Box<dyn Room>,
) -> Result<Bytes, Refusal> {
    let mut held = Held { bytes: Vec::new(), room };
    let make_room = |held: &mut Held, bytes: usize| {
        if bytes > limit {
            let why =
                format!("the request is over limits.max_model_request, which is {limit} bytes");
            return Err(Refusal::new(Kind::TooLarge, why));
        }
        let why =
            "the gateway has no memory to spare for this request just now (limits.total_buffer)";
        held.room.grow_to(bytes).then_some(()).ok_or_else(|| Refusal::new(Kind::Busy, why))
    };
    let announced = body.size_hint().lower().try_into().unwrap_or(usize::MAX);
    make_room(&mut held, announced)?;
    held.bytes.reserve_exact(announced);
    let broken = || Refusal::new(Kind::Invalid, "the request's body did not arrive whole");
    let reading = async {
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(|_| broken())?.into_data().unwrap_or_default();
            let bytes = held.bytes.len() + data.len();
            make_room(&mut held, bytes)?;
            held.bytes.extend_from_slice(&data);
        }
        Ok(())
    };
    timeout(READ_TIMEOUT, reading).await.map_err(|_| broken())??;
    Ok(Bytes::from_owner(held))
}

/// A JSON object whose values stay text.
#[derive(Clone)]
pub(crate) struct Object(Vec<Member>);

#[derive(Clone)]
struct Member {
    name: Arc<str>,
    folded: Arc<str>,
    value: Bytes,
}

/// Go's servers match names in any case, and Google's with or without underscores.
fn folded(name: &str) -> Arc<str> {
    name.replace('_', "").to_uppercase().to_lowercase().into()
}

impl Object {
    /// Refuses a name that comes twice, since the broker and a provider could each read another.
    pub(crate) fn parse(json: &Bytes) -> Result<Self, Refusal> {
        let invalid = |why: String| Refusal::new(Kind::Invalid, why);
        let Borrowed(pairs) = serde_json::from_slice(json).map_err(|why| {
            invalid(format!(
                "expected a JSON object: {}",
                excerpt(&why.to_string(), MAX_NAME_BYTES)
            ))
        })?;
        let mut members: Vec<Member> = Vec::new();
        for (name, value) in pairs {
            let folded = folded(&name);
            if members.iter().any(|it| it.folded == folded) {
                return Err(invalid(format!("the key `{name}` comes twice")));
            }
            members.push(Member {
                name: name.into(),
                folded,
                value: json.slice_ref(value.get().as_bytes()),
            });
        }
        Ok(Self(members))
    }

    /// `None` for a null too.
    pub(crate) fn get(&self, name: &str) -> Option<&Bytes> {
        let name = folded(name);
        self.0.iter().find(|it| it.folded == name).map(|it| &it.value).filter(|it| *it != "null")
    }

    /// `None` unless it is a short string.
    pub(crate) fn name(&self, name: &str) -> Option<String> {
        serde_json::from_slice(self.get(name).filter(|it| it.len() <= MAX_NAME_BYTES)?).ok()
    }

    /// Whether it is there, and is neither false nor empty.
    pub(crate) fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| value != "false" && value != "[]")
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|it| &*it.name)
    }

    pub(crate) fn remove(&mut self, name: &str) {
        let name = folded(name);
        self.0.retain(|it| it.folded != name);
    }

    pub(crate) fn set(&mut self, name: &str, value: Value) {
        self.remove(name);
        self.0.push(Member {
            name: name.into(),
            folded: folded(name),
            value: value.to_string().into(),
        });
    }

    pub(crate) fn to_payload(&self) -> Payload {
        let members = self.0.iter().enumerate().flat_map(|(index, Member { name, value, .. })| {
            let comma = if index == 0 { "" } else { "," };
            [format!("{comma}{}:", Value::from(&**name)).into(), value.clone()]
        });
        Payload([Bytes::from("{")].into_iter().chain(members).chain(["}".into()]).collect())
    }
}

struct Borrowed<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Borrowed<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Borrowed(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Borrowed<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, _>()? {
            if self.0.len() == MAX_MEMBERS || name.len() > MAX_NAME_BYTES {
                return Err(A::Error::custom("it has too many keys, or one that is too long"));
            }
            self.0.push((name, value));
        }
        Ok(self)
    }
}

/// A body on its way to a provider. Each piece is dropped once it has been written.
#[derive(Clone)]
pub(crate) struct Payload(VecDeque<Bytes>);

impl From<Bytes> for Payload {
    fn from(whole: Bytes) -> Self {
        Self(Some(whole).into_iter().filter(|it| !it.is_empty()).collect())
    }
}

impl Body for Payload {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.pop_front().map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.iter().map(|piece| piece.len() as u64).sum())
    }
}

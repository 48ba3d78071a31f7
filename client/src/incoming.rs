//! Parsing a frame from the runtime, in little more memory than the frame's size. No I/O.

use bytes::Bytes;
use jangate_protocol::checkpoints::Checkpoint;
use jangate_protocol::event::Event;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::{TurnCompleted, method};
use jangate_protocol::{gateway, json};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::{Error, Update};

pub(crate) enum Incoming {
    Answer {
        id: Option<u64>,
        outcome: Result<Bytes, RpcError>,
    },
    /// The gateway's notices name no turn.
    Update {
        turn_id: Option<String>,
        update: Update,
    },
    Ignored,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    params: Option<&'a RawValue>,
    result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item<'a> {
    turn_id: String,
    #[serde(borrow)]
    event: &'a RawValue,
}

fn protocol_error(error: impl ToString) -> Error {
    Error::Protocol(error.to_string())
}

pub(crate) fn parse<T: DeserializeOwned>(text: Bytes) -> Result<T, Error> {
    let mut text = Vec::from(text);
    json::repair(&mut text);
    serde_json::from_slice(&text).map_err(protocol_error)
}

impl Incoming {
    pub(crate) fn read(frame: Bytes) -> Result<Self, Error> {
        let Envelope { id, method, params, result, error } =
            serde_json::from_slice(&frame).map_err(protocol_error)?;
        let part = |raw: Option<&RawValue>| {
            raw.map_or(Bytes::from_static(b"null"), |raw| frame.slice_ref(raw.get().as_bytes()))
        };
        let (turn_id, update) = match method.as_deref() {
            None => {
                let Ok(id) = id.map(|id| id.get().parse()).transpose() else {
                    return Ok(Self::Ignored);
                };
                let outcome =
                    if error.is_some() { Err(parse(part(error))?) } else { Ok(part(result)) };
                return Ok(Self::Answer { id, outcome });
            }
            Some(gateway::method::NOTICE) => (None, Update::Notice(parse(part(params))?)),
            Some(method::TURN_COMPLETED) => {
                let completed: TurnCompleted = parse(part(params))?;
                (Some(completed.turn_id.clone()), Update::Completed(completed))
            }
            // This repeats the whole history, which can be large and which no caller needs.
            Some("item/messages_updated") => return Ok(Self::Ignored),
            Some("item/checkpoint") => {
                let params = params.map_or("null", RawValue::get);
                let Item { turn_id, event } =
                    serde_json::from_str(params).map_err(protocol_error)?;
                let Checkpoint::<&str> {
                    sequence,
                    data,
                    pending,
                    steers,
                    waiting,
                    parkable,
                    pausable,
                } = serde_json::from_str(event.get()).map_err(protocol_error)?;
                let data = frame.slice_ref(data.as_bytes());
                let checkpoint =
                    Checkpoint { sequence, data, pending, steers, waiting, parkable, pausable };
                (Some(turn_id), Update::Checkpoint(checkpoint))
            }
            Some(name) if name.starts_with("item/") => {
                let Some(Ok(Item { turn_id, event })) =
                    params.map(|params| serde_json::from_str(params.get()))
                else {
                    return Ok(Self::Ignored);
                };
                match json::check_values(event.get()) {
                    Ok(()) => {}
                    // If this were skipped, the turn would wait for an answer for ever.
                    Err(error) if name == "item/tool_request" => return Err(protocol_error(error)),
                    Err(_) => return Ok(Self::Ignored),
                }
                let event = part(Some(event));
                drop(frame);
                (Some(turn_id), Update::Event(Box::new(parse(event).unwrap_or(Event::Unknown))))
            }
            Some(_) => return Ok(Self::Ignored),
        };
        Ok(Self::Update { turn_id, update })
    }
}

//! A message from a client.

use std::sync::OnceLock;

use jangate_protocol::gateway::RESERVED_ID_PREFIX;
use jangate_protocol::gateway::method::PREFIX;
use jangate_protocol::json;
use jangate_protocol::jsonrpc::{self, PARSE_ERROR, RpcError};
use jangate_protocol::rpc::method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{MAX_ID_BYTES, MAX_SMALL_BYTES, Name, RequestId, Text, object, read_params, strict};

/// A message that the gateway and any child read the same way.
#[derive(Debug)]
pub struct ClientFrame {
    /// `None` only for `initialized`.
    pub id: Option<RequestId>,
    pub method: String,
    /// As the client sent it, but on one line, and with U+FFFD for half a surrogate pair.
    text: Text,
    /// The params, with only the members that name something.
    names: String,
    /// Found on first use.
    params: OnceLock<Text>,
}

/// A refused message, with its id if it had a usable one.
#[derive(Debug)]
pub struct BadFrame {
    pub id: Option<RequestId>,
    pub error: RpcError,
    /// It named a `gateway/*` method, so its reply belongs to the connection.
    pub is_for_gateway: bool,
    /// The size of a message that did not parse, which counts against the frame rate.
    pub bytes: usize,
}

impl BadFrame {
    pub fn new(id: Option<RequestId>, error: RpcError) -> Box<Self> {
        Box::new(Self { id, error, is_for_gateway: false, bytes: 0 })
    }

    pub fn reply(&self) -> String {
        jsonrpc::failure(&self.id, &self.error)
    }
}

impl ClientFrame {
    pub fn parse(text: String) -> Result<Self, Box<BadFrame>> {
        // Most frames, and all base64, have nothing to mend, which one pass shows.
        let is_plain = memchr::memchr3(b'\\', b'\n', b'\r', text.as_bytes()).is_none();
        let has_escapes = !is_plain && memchr::memmem::find(text.as_bytes(), br"\u").is_some();
        let text = if has_escapes { json::repaired(text) } else { text };
        let (id, method, names) = read_envelope(&text).map_err(|error| {
            #[derive(Default, Deserialize)]
            struct Salvaged<'a> {
                #[serde(borrow)]
                id: Option<&'a RawValue>,
            }
            #[derive(Deserialize)]
            struct Method {
                method: Name,
            }
            let id = object::<Salvaged>(&text).unwrap_or_default().id;
            let id = id.and_then(RequestId::read).filter(is_short);
            let is_for_gateway =
                object::<Method>(&text).is_some_and(|it| it.method.0.starts_with(PREFIX));
            Box::new(BadFrame { id, error, is_for_gateway, bytes: text.len() })
        })?;
        let text = if is_plain { text } else { on_one_line(text) };
        Ok(Self { id, method, text: text.into(), names, params: OnceLock::new() })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_for_gateway(&self) -> bool {
        self.method.starts_with(PREFIX)
    }

    /// The params as they were written, or `{}`. The first call reads the whole frame.
    pub fn params_text(&self) -> &Text {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            params: Option<&'a RawValue>,
        }
        self.params.get_or_init(|| {
            // Whatever else it holds, a frame that has been parsed is an object.
            let params = serde_json::from_str::<Envelope>(&self.text).ok().and_then(|it| it.params);
            params.map_or_else(|| "{}".to_owned().into(), |params| self.text.part(params))
        })
    }

    /// Refuses a request that is large although its method has no reason to be.
    pub fn check_small(&self) -> Result<(), String> {
        if self.text.len() > MAX_SMALL_BYTES {
            return Err(format!("`{}` is over the limit of {MAX_SMALL_BYTES} bytes", self.method));
        }
        Ok(())
    }

    /// Reads the params of a request that has no reason to be large.
    pub fn params<T: DeserializeOwned>(&self) -> Result<T, RpcError> {
        self.check_small().map_err(RpcError::invalid_params)?;
        read_params(self.params_text())
    }

    /// Reads the few params that the gateway follows, such as `sessionId`, at no cost for a large
    /// frame. A list or an object among them is seen empty.
    pub fn named<T: DeserializeOwned>(&self) -> Result<T, RpcError> {
        read_params(&self.names)
    }

    pub fn into_text(self) -> Text {
        self.text
    }
}

fn read_envelope(text: &str) -> Result<(Option<RequestId>, String, String), RpcError> {
    let outline = strict::outline(text).map_err(|error| match error.is_data() {
        true => RpcError::invalid_request(error.to_string()),
        false => RpcError::new(PARSE_ERROR, format!("not JSON: {error}")),
    })?;
    let refuse = |why: &str| RpcError::invalid_request(why);
    let Value::Object(mut envelope) = outline else {
        return Err(refuse("a message must be one object; batches are refused"));
    };
    if envelope.get("jsonrpc").is_none_or(|version| version != "2.0") {
        return Err(refuse("jsonrpc must be \"2.0\""));
    }
    let Some(Value::String(method)) = envelope.remove("method") else {
        return Err(refuse("method must be a string"));
    };
    let id = match envelope.remove("id").map(read_id) {
        None if method == method::INITIALIZED => None,
        None => return Err(refuse("only `initialized` may be sent without an id")),
        Some(None) => {
            let why =
                format!("an id must be an integer, or a string of up to {MAX_ID_BYTES} bytes");
            return Err(refuse(&why));
        }
        Some(Some(RequestId::Text(id))) if id.starts_with(RESERVED_ID_PREFIX) => {
            return Err(refuse(&format!(
                "ids that start with `{RESERVED_ID_PREFIX}` are reserved"
            )));
        }
        Some(id) => id,
    };
    let params = envelope.get("params").filter(|params| !params.is_null());
    Ok((id, method, params.map_or_else(|| "{}".into(), Value::to_string)))
}

fn read_id(id: Value) -> Option<RequestId> {
    serde_json::from_value(id).ok().filter(is_short)
}

fn is_short(id: &RequestId) -> bool {
    !matches!(id, RequestId::Text(text) if text.len() > MAX_ID_BYTES)
}

/// In valid JSON a line break can only be white space.
fn on_one_line(json: String) -> String {
    if memchr::memchr2(b'\n', b'\r', json.as_bytes()).is_none() {
        return json;
    }
    let mut bytes = json.into_bytes();
    bytes.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    String::from_utf8(bytes).expect("ASCII took the place of ASCII")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ambiguous_messages_are_refused_under_their_id_where_they_have_one() {
        let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
        let long_id = "x".repeat(MAX_ID_BYTES + 1);
        for (members, code, id) in [
            (r#""id":1,"method":"a","method":"b""#, -32600, json!(1)),
            (r#""id":1,"method":"a","\u006dethod":"b""#, -32600, json!(1)),
            (r#""id":1,"id":2,"method":"a""#, -32600, json!(null)),
            (r#""id":1,"method":"a","params":{"t":[{"k":1,"k":2}]}"#, -32600, json!(1)),
            (
                r#""id":1,"method":"a","params":{"$serde_json::private::RawValue":"1"}"#,
                -32600,
                json!(1),
            ),
            (r#""id":1,"method":"a","params":{"\ud800":1,"\udc00":2}"#, -32600, json!(1)),
            (r#""id":1,"method":"a","params":1e999"#, -32700, json!(1)),
            (&format!(r#""id":1,"method":"a","params":{deep}"#), -32700, json!(1)),
            (r#""id":1,"method":"a"}{"id":2"#, -32700, json!(null)),
            (r#""id":1,"method":7"#, -32600, json!(1)),
            (r#""id":1,"result":{}"#, -32600, json!(1)),
            (r#""method":"turn/start""#, -32600, json!(null)),
            (r#""id":null,"method":"initialized""#, -32600, json!(null)),
            (r#""id":1.0,"method":"a""#, -32600, json!(null)),
            (r#""id":[1],"method":"a""#, -32600, json!(null)),
            (&format!(r#""id":"{long_id}","method":"a""#), -32600, json!(null)),
            (r#""id":"\u006aangate:1","method":"a""#, -32600, json!("jangate:1")),
        ] {
            let bad = ClientFrame::parse(format!(r#"{{"jsonrpc":"2.0",{members}}}"#)).unwrap_err();
            let reply: Value = serde_json::from_str(&bad.reply()).unwrap();
            assert_eq!((&reply["error"]["code"], &reply["id"]), (&json!(code), &id), "{members}");
        }
    }

    #[test]
    fn escapes_are_decoded_and_only_line_breaks_change() {
        let text = "{\"id\": -3,\r\n\"method\":\"turn\\/st\\u0061rt\",\"jsonrpc\":\"2.0\",\n\
                    \"params\": {\"input\":\"é\\n\"}}";
        let frame = ClientFrame::parse(text.into()).unwrap();
        assert_eq!((&frame.id, &*frame.method), (&Some(RequestId::Negative(-3)), "turn/start"));
        assert_eq!(frame.params::<Value>().unwrap(), json!({"input": "é\n"}));
        assert_eq!(frame.text(), text.replace(['\r', '\n'], " "));
    }

    #[test]
    fn a_duplicate_key_is_named_and_keys_of_other_objects_are_not_duplicates() {
        let frame =
            |params| format!(r#"{{"jsonrpc":"2.0","id":1,"method":"m","params":{params}}}"#);
        assert!(
            ClientFrame::parse(frame(r#"{"id":{"id":1,"k":[{"k":1},{"k":1}]},"k":1}"#)).is_ok()
        );
        let bad = ClientFrame::parse(frame(r#"{"a":1,"twice":{"b":1},"c":1,"twice":2}"#));
        assert!(bad.unwrap_err().error.message.starts_with("duplicate key `twice`"));
    }

    #[test]
    fn names_are_those_of_the_params_themselves() {
        let text = r#"{"requestId":"a","jsonrpc":"2.0","id":1,"method":"m","params":
            {"content":[{"requestId":"b"}],"request\u0049d":"c","details":{"requestId":"d"}}}"#;
        let named: Value = ClientFrame::parse(text.into()).unwrap().named().unwrap();
        assert_eq!(named, json!({"requestId": "c"}));
        super::super::oracle::check_client_frame(text);
    }
}

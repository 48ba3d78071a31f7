//! A child's answer to `initialize`, as a gateway's client is to see it.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

/// Turns `capabilities.checkpoints` off, since policy refuses them. All else stays as it was written.
pub(crate) fn without_checkpoints(response: Bytes) -> Bytes {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(borrow)]
        result: Hello<'a>,
    }
    #[derive(Deserialize)]
    struct Hello<'a> {
        #[serde(borrow)]
        capabilities: Announced<'a>,
    }
    #[derive(Deserialize)]
    struct Announced<'a> {
        #[serde(borrow)]
        checkpoints: &'a RawValue,
    }
    let Ok(Envelope { result }) = serde_json::from_slice(&response) else { return response };
    let value = result.capabilities.checkpoints.get();
    let start = value.as_ptr().addr() - response.as_ptr().addr();
    [&response[..start], b"false", &response[start + value.len()..]].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_capability_changes() {
        let hello = |members: &str| {
            Bytes::from(format!(
                r#"{{"id":1, "result":{{"checkpoints":true,"capabilities":{{"z":1.50{members}}}}}}}"#
            ))
        };
        let announced = hello(r#", "checkpoints": true "#);
        assert_eq!(without_checkpoints(announced), hello(r#", "checkpoints": false "#));
        for other in [hello(""), r#"{"id":1,"error":{"code":-32602}}"#.into()] {
            assert_eq!(without_checkpoints(other.clone()), other);
        }
    }
}

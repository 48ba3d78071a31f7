//! A delivery's body and signature, as Standard Webhooks defines them. No I/O, and no clock.

use std::time::{Duration, SystemTime};

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jangate_store::webhooks::Delivery;

/// The same at each attempt: its time is the event's.
pub(super) fn body(Delivery { status, data, queued_at, .. }: &Delivery) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(*queued_at);
    let (status, time) = (status.as_str(), humantime::format_rfc3339_millis(time));
    format!(r#"{{"type":"run.{status}","timestamp":"{time}","data":{data}}}"#)
}

/// The `webhook-signature` header, which has a signature for each key. `sent_at` is in seconds.
pub(super) fn signatures(keys: &[Vec<u8>], id: &str, sent_at: u64, body: &str) -> String {
    let signed = format!("{id}.{sent_at}.{body}");
    let sign = |key: &Vec<u8>| {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), signed.as_bytes());
        format!("v1,{}", STANDARD.encode(tag))
    };
    keys.iter().map(sign).collect::<Vec<_>>().join(" ")
}

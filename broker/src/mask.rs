//! Takes a provider's secrets out of its replies. No I/O.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use jangate_config::Provider;
use memchr::memmem::{self, Finder};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const PLACEHOLDER: &[u8] = b"[secret]";

pub(crate) struct Mask(Vec<Finder<'static>>);

impl Mask {
    pub(crate) fn of(provider: &Provider) -> Self {
        let mut forms = Vec::new();
        for secret in provider.secrets() {
            // As an error would quote it in JSON, or in an address.
            let quoted = serde_json::Value::from(&*secret).to_string();
            let quoted = &quoted[1..quoted.len() - 1];
            let encoded = utf8_percent_encode(&secret, ESCAPED_IN_ADDRESS).to_string();
            for form in [quoted.replace('/', "\\/"), quoted.into(), encoded, secret.clone()] {
                if !forms.contains(&form) {
                    forms.push(form);
                }
            }
        }
        let address = provider.base_url.as_ref().map(|it| it.as_url());
        forms.extend(address.and_then(|url| {
            let pair = format!("{}:{}", url.username(), url.password()?);
            Some(STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>()))
        }));
        Self(forms.iter().map(|form| Finder::new(form).into_owned()).collect())
    }

    pub(crate) fn is_in(&self, text: &[u8]) -> bool {
        self.0.iter().any(|secret| secret.find(text).is_some())
    }

    pub(crate) fn all(&self, text: Bytes) -> Bytes {
        self.0.iter().fold(text, |text, secret| {
            let (mut masked, mut from) = (Vec::new(), 0);
            for at in secret.find_iter(&text) {
                masked.extend([&text[from..at], PLACEHOLDER].concat());
                from = at + secret.needle().len();
            }
            if from == 0 { text } else { [&masked, &text[from..]].concat().into() }
        })
    }

    /// For a successful reply. A header's value can be ordinary words, such as an app's name, and a
    /// model's text has to stay as it is. So those are masked only in an error.
    pub(crate) fn in_success(&self, text: Bytes) -> Bytes {
        let has_key =
            self.0.iter().any(|it| is_like_a_key(it.needle()) && it.find(&text).is_some());
        if has_key || self.is_in(&text) && tells_of_error(&text) { self.all(text) } else { text }
    }

    /// The same for some whole lines of a stream.
    pub(crate) fn in_stream(&self, lines: Bytes) -> Bytes {
        if !self.is_in(&lines) {
            return lines;
        }
        let mut masked = Vec::with_capacity(lines.len());
        let mut is_in_error = false;
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            is_in_error = !line.trim_ascii().is_empty() && (is_in_error || tells_of_error(line));
            let line = lines.slice_ref(line);
            masked.extend(if is_in_error { self.all(line) } else { self.in_success(line) });
        }
        masked.into()
    }
}

const ESCAPED_IN_ADDRESS: &percent_encoding::AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

fn is_like_a_key(secret: &[u8]) -> bool {
    let is_prose = secret.contains(&b' ') || secret.starts_with(b"http");
    !is_prose && (secret.len() >= 20 || secret.len() >= 12 && secret.iter().any(u8::is_ascii_digit))
}

/// Every reply of the Responses API has `"error": null`.
fn tells_of_error(text: &[u8]) -> bool {
    let is_null = |at: usize| {
        let value = text[at + "error".len()..].strip_prefix(b"\":");
        value.is_some_and(|it| it.trim_ascii_start().starts_with(b"null"))
    };
    memmem::find_iter(text, "error").any(|at| !is_null(at))
}

#[cfg(test)]
mod tests {
    use jangate_config::Secret;

    use super::*;

    #[test]
    fn errors_are_masked_in_each_spelling_and_a_models_text_is_not() {
        let mask = Mask::of(&Provider { api_key: Secret::new("my/secret"), ..Provider::default() });
        let stream = "data: {\"text\":\"my/secret\",\"error\":null}\n\n\
                      event: error\ndata: {\"message\":\"my/secret my\\/secret my%2Fsecret\"}\n\n";
        let masked =
            stream.replace("my/secret my\\/secret my%2Fsecret", "[secret] [secret] [secret]");
        assert_eq!(mask.in_stream(stream.into()), masked);
    }

    #[test]
    fn a_real_key_is_masked_whatever_the_reply_calls_itself() {
        let mask =
            Mask::of(&Provider { api_key: Secret::new("sk-a1b2c3d4e5"), ..Provider::default() });
        assert_eq!(mask.in_stream("data: bad sk-a1b2c3d4e5\n".into()), "data: bad [secret]\n");
    }
}

//! Takes a provider's secrets out of its errors. No I/O.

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
    /// model's text has to stay as it is.
    pub(crate) fn if_error(&self, text: Bytes) -> Bytes {
        if self.is_in(&text) && tells_of_error(&text) { self.all(text) } else { text }
    }

    /// The same for some whole lines of a stream.
    pub(crate) fn errors_among(&self, lines: Bytes) -> Bytes {
        if !self.is_in(&lines) {
            return lines;
        }
        let mut masked = Vec::with_capacity(lines.len());
        let mut is_in_error = false;
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            is_in_error = !line.trim_ascii().is_empty() && (is_in_error || tells_of_error(line));
            let line = lines.slice_ref(line);
            masked.extend(if is_in_error { self.all(line) } else { line });
        }
        masked.into()
    }
}

const ESCAPED_IN_ADDRESS: &percent_encoding::AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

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
        assert_eq!(mask.errors_among(stream.into()), masked);
    }
}

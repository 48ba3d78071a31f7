//! Shrinking a post while it arrives, by replacing its earlier images with their digests.
//!
//! A frontend posts every image of its chat again with each message. The thread already has the
//! earlier ones, so a digest is enough to match each of them. Other files are posted and replaced in the same way.

use std::ops::Range;

use jangate_protocol::content;

/// The path to an image's data in each protocol. An empty key stands for any item of a list.
const IMAGE_PATHS: [&[&str]; 2] =
    [&["messages", "", "parts", "", "url"], &["messages", "", "content", "", "source", "value"]];
const MIN_IMAGE_BYTES: usize = 1024;
const MAX_DEPTH: usize = 1024;

/// Replaces each image that ends within the first `end` bytes. `body` may be incomplete JSON.
pub fn replace_images_with_digests(body: &mut Vec<u8>, end: usize) {
    let (mut read, mut written) = (0, 0);
    for place in images(&body[..end]) {
        // PHP escapes the `/` in base64, and .NET the `+`.
        let Ok(url) = serde_json::from_slice::<String>(&body[place.start - 1..=place.end]) else {
            continue;
        };
        let digest = content::digest(&url);
        body.copy_within(read..place.start, written);
        written += place.start - read;
        body[written..written + digest.len()].copy_from_slice(digest.as_bytes());
        (read, written) = (place.end, written + digest.len());
    }
    body.drain(written..read);
}

fn images(json: &[u8]) -> Vec<Range<usize>> {
    let (mut found, mut path) = (Vec::new(), Vec::<&[u8]>::new());
    let (mut at, mut last_string) = (0, &b""[..]);
    while let Some(byte) = json.get(at).filter(|_| path.len() < MAX_DEPTH) {
        at += 1;
        match byte {
            b'{' | b'[' => path.push(b""),
            b'}' | b']' => _ = path.pop(),
            b':' => path.last_mut().into_iter().for_each(|key| *key = last_string),
            b'"' => {
                let Some(end) = string_end(json, at) else { break };
                last_string = &json[at..end];
                let is_here =
                    |keys: &&[&str]| keys.iter().map(|key| key.as_bytes()).eq(path.iter().copied());
                if last_string.len() >= MIN_IMAGE_BYTES && IMAGE_PATHS.iter().any(is_here) {
                    found.push(at..end);
                }
                at = end + 1;
            }
            _ => {}
        }
    }
    found
}

fn string_end(json: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr::memchr2(b'"', b'\\', json.get(at..)?)?;
        if json[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

#[cfg(test)]
mod tests {
    use jangate_protocol::content::ImageUrl;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_whole_images_are_replaced_however_much_has_arrived() {
        let data = "A".repeat(MIN_IMAGE_BYTES);
        let image = ImageUrl::new("image/png", &data);
        let post = |url: &str, value: &str| {
            let tool = json!({"text": "\\\"}]", "output": {"url": image.url}, "input": data});
            json!({"url": image.url, "messages": [{"parts": [tool, {"url": url}]}, {"content": [{"source": {"value": value}}]}]})
                .to_string()
        };
        let (whole, digest) = (post(&image.url, &data), content::digest(&image.url));
        let stages = [whole.clone(), post(&digest, &data), post(&digest, &digest)];
        let mut reached = 0;
        for end in 0..=whole.len() {
            let mut body = whole.clone().into_bytes();
            replace_images_with_digests(&mut body, end);
            let stage = stages.iter().position(|stage| stage.as_bytes() == body).unwrap();
            assert!(stage >= reached);
            reached = stage;
        }
        assert_eq!(reached, 2);
    }

    #[test]
    fn an_image_has_one_digest_however_its_json_is_escaped() {
        let image = ImageUrl::new("image/png", &"A/+z".repeat(MIN_IMAGE_BYTES));
        let post = |url: &str| format!(r#"{{"messages":[{{"parts":[{{"url":"{url}"}}]}}]}}"#);
        let replaced = |url: &str| {
            let mut body = post(url).into_bytes();
            replace_images_with_digests(&mut body, post(url).len());
            String::from_utf8(body).unwrap()
        };
        for (plain, escaped) in [("/", r"\/"), ("+", r"\u002B")] {
            assert_eq!(
                replaced(&image.url.replace(plain, escaped)),
                post(&content::digest(&image.url))
            );
        }
        let broken = image.url.replace('z', r"\z");
        assert_eq!(replaced(&broken), post(&broken));
    }
}

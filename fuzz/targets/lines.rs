//! The line splitter agrees with a plain split, wherever reads end.

#![no_main]

use bytes::Bytes;
use jangate_protocol::lines::{Line, LineSplitter};

const MAX_LEN: usize = 16;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((read_size, stream)) = data.split_first() else { return };
    let (mut splitter, mut seen) = (LineSplitter::new(MAX_LEN), Vec::new());
    for read in stream.chunks(usize::from(*read_size) + 1).chain([&b"\n"[..]]) {
        let mut read = Bytes::copy_from_slice(read);
        seen.extend(std::iter::from_fn(|| splitter.next(&mut read)));
    }
    let expected = stream.split(|byte| *byte == b'\n').map(|line| match line.len() > MAX_LEN {
        true => Line::TooLong,
        false => Line::Complete(Bytes::copy_from_slice(line.strip_suffix(b"\r").unwrap_or(line))),
    });
    assert_eq!(seen, expected.collect::<Vec<_>>());
});

//! A provider's events do not depend on where reads end.

#![no_main]

use bytes::Bytes;
use jangate_protocol::sse::SseParser;

fn events(stream: &[u8], read_size: usize) -> Vec<Vec<u8>> {
    let (mut parser, mut events) = (SseParser::default(), Vec::new());
    for read in stream.chunks(read_size) {
        let mut read = Bytes::copy_from_slice(read);
        events.extend(std::iter::from_fn(|| parser.next(&mut read).expect("within the limit")));
    }
    events.extend(parser.finish());
    events
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((read_size, stream)) = data.split_first() else { return };
    assert_eq!(events(stream, usize::from(*read_size) + 1), events(stream, usize::MAX));
});

//! The bytes of a response, as a viewer writes them.

use bytes::Bytes;

/// The next part of a response's body, in as few chunks as can be had without large copies.
#[derive(Default)]
pub struct BodyWriter {
    chunks: Vec<Bytes>,
    buffer: Vec<u8>,
}

impl BodyWriter {
    /// Shared bytes longer than this get a chunk of their own, and are not copied.
    const MAX_COPIED_BYTES: usize = 16 * 1024;

    pub(crate) fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    pub(crate) fn push_shared(&mut self, bytes: &Bytes) {
        if bytes.len() <= Self::MAX_COPIED_BYTES {
            return self.buffer.extend_from_slice(bytes);
        }
        self.flush();
        self.chunks.push(bytes.clone());
    }

    fn flush(&mut self) {
        if !self.buffer.is_empty() {
            self.chunks.push(std::mem::take(&mut self.buffer).into());
        }
    }

    /// No chunk is empty.
    pub fn into_chunks(mut self) -> Vec<Bytes> {
        self.flush();
        self.chunks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_records_share_a_chunk_and_a_large_one_is_not_copied() {
        let (small, large) = (Bytes::from("a"), Bytes::from(vec![b'b'; 1 << 20]));
        let mut body = BodyWriter::default();
        [&small, &small, &large, &small].into_iter().for_each(|it| body.push_shared(it));
        let chunks = body.into_chunks();
        assert!(chunks == ["aa".into(), large.clone(), small]);
        assert_eq!(chunks[1].as_ptr(), large.as_ptr());
    }
}

//! Recent requests, so that one sent again after a resume is answered and not run twice.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use bytes::Bytes;

use crate::frame::RequestId;

const MAX_REMEMBERED: usize = 1024;
const MAX_ANSWER_BYTES: usize = 1024 * 1024;
const MAX_COPIED_BYTES: usize = 64 * 1024;

#[derive(Debug)]
struct Remembered {
    id: RequestId,
    /// A hash of the request's text.
    body: u64,
    /// Only a request from an earlier connection can be repeated. On one connection, a client may
    /// use an id for a new request as soon as it has had the answer.
    before_resume: bool,
    answer: Option<Bytes>,
}

pub(super) enum Seen {
    Never,
    /// Its one answer is still to come.
    Running,
    Answered(Bytes),
}

#[derive(Debug, Default)]
pub(super) struct Repeats {
    hasher: RandomState,
    recent: VecDeque<Remembered>,
    answer_bytes: usize,
}

impl Repeats {
    pub(super) fn look_up(&self, id: &RequestId, text: &str) -> Seen {
        let earlier = self.recent.iter().rfind(|it| it.id == *id);
        match earlier.filter(|it| it.before_resume && it.body == self.hasher.hash_one(text)) {
            None => Seen::Never,
            Some(earlier) => earlier.answer.clone().map_or(Seen::Running, Seen::Answered),
        }
    }

    pub(super) fn note(&mut self, id: RequestId, text: &str) {
        let body = self.hasher.hash_one(text);
        self.recent.push_back(Remembered { id, body, before_resume: false, answer: None });
        self.trim();
    }

    pub(super) fn answered(&mut self, id: &RequestId, answer: &Bytes) {
        if let Some(request) =
            self.recent.iter_mut().rfind(|it| it.id == *id && it.answer.is_none())
        {
            // A small one is copied, so that it does not pin the whole read that it came in.
            let is_small = answer.len() <= MAX_COPIED_BYTES;
            request.answer =
                Some(if is_small { Bytes::copy_from_slice(answer) } else { answer.clone() });
            self.answer_bytes += answer.len();
            self.trim();
        }
    }

    pub(super) fn resumed(&mut self) {
        self.recent.iter_mut().for_each(|request| request.before_resume = true);
    }

    pub(super) fn bytes(&self) -> usize {
        self.answer_bytes
    }

    pub(super) fn cut_down_to(&mut self, bytes: usize) {
        while self.answer_bytes > bytes {
            self.forget_oldest();
        }
    }

    fn trim(&mut self) {
        while self.recent.len() > MAX_REMEMBERED
            || self.answer_bytes > MAX_ANSWER_BYTES && self.recent.len() > 1
        {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        let oldest = self.recent.pop_front().and_then(|request| request.answer);
        self.answer_bytes -= oldest.map_or(0, |answer| answer.len());
    }
}

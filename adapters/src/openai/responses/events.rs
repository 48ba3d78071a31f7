//! A response's numbered events. Each reading of its journal gives the same numbers.

use serde::Serialize;

use crate::json;

/// Each claim on a run numbers its records from a multiple of this.
const CLAIM: u64 = 1 << 32;

pub(super) struct Events {
    /// The events below this are not written. If the response is not streamed, none is.
    first_shown: u64,
    next: u64,
    first_claim: Option<u64>,
}

#[derive(Serialize)]
struct Numbered<'a, T> {
    #[serde(rename = "type")]
    kind: &'a str,
    sequence_number: u64,
    #[serde(flatten)]
    members: T,
}

impl Events {
    pub(super) fn new(first_shown: u64) -> Self {
        Self { first_shown, next: 0, first_claim: None }
    }

    /// A crash can lose records whose events a caller has seen. So the numbers jump with each new claim,
    /// as positions do, and a caller who resumes misses nothing that follows.
    pub(super) fn reach(&mut self, position: u64) {
        let claim = position / CLAIM;
        let later_claims = claim - *self.first_claim.get_or_insert(claim);
        self.next = self.next.max(later_claims * CLAIM);
    }

    /// Whether there has been just one event.
    pub(super) fn is_at_second(&self) -> bool {
        self.next == 1
    }

    pub(super) fn push(&mut self, kind: &str, members: impl Serialize, out: &mut Vec<u8>) {
        if self.next >= self.first_shown {
            write(Numbered { kind, sequence_number: self.next, members }, out);
        }
        self.next += 1;
    }

    /// For an event that is not in the journal. It repeats the last number, so resuming after it skips nothing.
    pub(super) fn push_aside(&self, kind: &str, members: impl Serialize, out: &mut Vec<u8>) {
        let sequence_number = self.next.max(self.first_shown).saturating_sub(1);
        write(Numbered { kind, sequence_number, members }, out);
    }
}

fn write(event: Numbered<impl Serialize>, out: &mut Vec<u8>) {
    ["event: ", event.kind, "\ndata: "].iter().for_each(|it| out.extend_from_slice(it.as_bytes()));
    json::write_on_one_line(out, &event);
    out.extend_from_slice(b"\n\n");
}

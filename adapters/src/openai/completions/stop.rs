//! Stop sequences. The agent has none, so its text is cut here.

use serde_json::value::RawValue;

use crate::json::{self, List};
use crate::openai::ApiError;

const MAX_SEQUENCES: usize = 16;
const MAX_SEQUENCE_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Stops {
    sequences: Vec<String>,
    /// The end of the text so far, which may be the start of a sequence.
    held: String,
    pub(super) is_reached: bool,
}

impl Stops {
    pub(super) fn read(stop: Option<&RawValue>) -> Result<Self, ApiError> {
        let sequences = match stop {
            None => Ok(Vec::new()),
            Some(one) if one.get().starts_with('"') => json::read(one).map(|it| vec![it]),
            Some(list) => json::read(list).map(|it: List<String, MAX_SEQUENCES>| it.0),
        };
        let mut sequences = sequences.map_err(|why| ApiError::invalid("stop", why))?;
        if sequences.iter().any(|it| it.len() > MAX_SEQUENCE_BYTES) {
            let why = format!("a sequence is over the limit of {MAX_SEQUENCE_BYTES} bytes");
            return Err(ApiError::invalid("stop", why));
        }
        sequences.retain(|it| !it.is_empty());
        Ok(Self { sequences, ..Self::default() })
    }

    /// What may be shown now.
    pub(super) fn pass(&mut self, text: String) -> String {
        if self.sequences.is_empty() {
            return text;
        } else if self.is_reached {
            return String::new();
        }
        let mut text = self.take_held() + &text;
        if let Some(at) = self.sequences.iter().filter_map(|it| text.find(it)).min() {
            self.is_reached = true;
            text.truncate(at);
            return text;
        }
        let tail = text.len().saturating_sub(MAX_SEQUENCE_BYTES)..text.len();
        let begins_one = |rest: &str| self.sequences.iter().any(|it| it.starts_with(rest));
        if let Some(at) = tail.into_iter().find(|at| text.get(*at..).is_some_and(begins_one)) {
            self.held = text.split_off(at);
        }
        text
    }

    pub(super) fn take_held(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_ends_before_the_first_sequence_however_it_is_split() {
        for (text, shown) in
            [("aé\nObs: b END", "aé"), ("a\nOb é EN", "a\nOb é EN"), ("EENDé", "E")]
        {
            for at in (0..=text.len()).filter(|at| text.is_char_boundary(*at)) {
                let sequences = vec!["END".into(), "\nObs:".into()];
                let mut stops = Stops { sequences, ..Stops::default() };
                let parts = [
                    stops.pass(text[..at].into()),
                    stops.pass(text[at..].into()),
                    stops.take_held(),
                ];
                assert_eq!(parts.concat(), shown, "{at}");
            }
        }
    }
}

//! What the model and the user do in each run. It all follows from the seed and the run's tag, so a
//! step that is taken twice makes the same calls, and they show as repeats.

use std::time::Duration;

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tool {
    /// Appends a line to a file.
    Shell,
    /// Adds a letter to a file.
    Edit,
    Host,
    IdempotentHost,
    Client,
}

impl Tool {
    pub(super) const ALL: [Self; 5] =
        [Self::Shell, Self::Edit, Self::Host, Self::IdempotentHost, Self::Client];
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    /// Its id, and the mark that it leaves. No other call has it.
    pub(super) tag: String,
    pub(super) tool: Tool,
    pub(super) is_denied: bool,
    /// The user answers only after the run has been parked.
    pub(super) is_answered_late: bool,
    /// The user cancels the run right after their last answer for this call.
    pub(super) is_followed_by_cancel: bool,
}

impl Call {
    /// The result that the client gives, or its reason for a denial.
    pub(super) fn words(&self) -> String {
        format!("the user's words on {}", self.tag)
    }
}

/// Some time after the model has been asked for this many of the run's steps.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moment {
    pub(super) steps: usize,
    pub(super) delay: Duration,
}

#[derive(Clone, Debug)]
pub(super) struct Script {
    /// `USER-WORKER-THREAD-RUN`, in numbers. It is also the run's idempotency key.
    pub(super) tag: String,
    /// The calls of each step. One more step gives the answer.
    pub(super) steps: Vec<Vec<Call>>,
    /// Whether the user is asked for approvals. If not, all are given.
    pub(super) asks: bool,
    /// Its records come in the response to its post.
    pub(super) is_foreground: bool,
    /// It stops the thread's earlier runs, where others queue behind them.
    pub(super) interrupts: bool,
    pub(super) steers: Vec<Moment>,
    pub(super) cancel: Option<Moment>,
    /// When it is posted again, though the first post had its reply.
    pub(super) repeat: Option<Moment>,
}

pub(super) fn dice(seed: u64, name: &str) -> Rng {
    let mix = |seed: u64, byte: u8| Rng::with_seed(seed ^ u64::from(byte)).u64(..);
    Rng::with_seed(name.bytes().fold(seed, mix))
}

pub(super) fn up_to_millis(dice: &mut Rng, most: u64) -> Duration {
    Duration::from_micros(dice.u64(..most * 1000))
}

impl Script {
    pub(super) fn new(seed: u64, tag: &str) -> Self {
        let dice = &mut dice(seed, tag);
        let asks = dice.u8(..3) > 0;
        let mut steps = vec![Vec::new(); dice.usize(..5)];
        for (step, calls) in steps.iter_mut().enumerate() {
            calls.extend((0..dice.usize(1..3)).map(|index| Call {
                tag: format!("{tag}-{step}-{index}"),
                tool: Tool::ALL[dice.usize(..Tool::ALL.len())],
                is_denied: asks && dice.u8(..5) == 0,
                is_answered_late: dice.u8(..6) == 0,
                is_followed_by_cancel: dice.u8(..30) == 0,
            }));
        }
        let moment = |dice: &mut Rng| Moment {
            steps: dice.usize(..steps.len() + 2),
            delay: up_to_millis(dice, 100),
        };
        let is_first = tag.ends_with("-0");
        Self {
            tag: tag.into(),
            asks,
            is_foreground: is_first && dice.u8(..3) == 0,
            interrupts: !is_first && dice.u8(..12) == 0,
            steers: (0..dice.usize(..4) / 2 + dice.usize(..4) / 3).map(|_| moment(dice)).collect(),
            cancel: (dice.u8(..8) == 0).then(|| moment(dice)),
            repeat: dice.bool().then(|| moment(dice)),
            steps,
        }
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &Call> {
        self.steps.iter().flatten()
    }

    /// Whether it waits for its user between this step's request and the one before.
    pub(super) fn can_park_before(&self, step: usize) -> bool {
        let calls = step.checked_sub(1).and_then(|it| self.steps.get(it));
        calls.into_iter().flatten().any(|call| self.asks || call.tool == Tool::Client)
    }

    pub(super) fn user(&self) -> usize {
        self.tag.split('-').next().and_then(|it| it.parse().ok()).unwrap_or_default()
    }

    pub(super) fn thread_id(&self) -> &str {
        self.tag.rsplit_once('-').map_or(&self.tag, |(thread, _)| thread)
    }

    pub(super) fn question(&self) -> String {
        format!("Question {}.", self.tag)
    }

    /// The tag of the last question in this text.
    pub(super) fn tag_in(text: &str) -> Option<&str> {
        Some(text.rsplit_once("Question ")?.1.split_once('.')?.0)
    }
}

//! Ends a turn that asks the model too often, for a runtime that has no such limit of its own.

use std::num::NonZeroU32;

use jangate_protocol::gateway::NoticeKind;

use super::Lease;

#[derive(Debug, Default)]
pub(crate) struct Steps {
    /// With the name by which it was set.
    limit: Option<(NonZeroU32, &'static str)>,
    taken: u32,
}

impl Lease {
    /// `asked` is the turn's own limit, which can only lower the operator's.
    pub(crate) fn begin_counting_steps(&mut self, asked: Option<NonZeroU32>) {
        let operators = self.settings.max_steps.filter(|_| !self.policy.is_embedded());
        let limits = [operators.zip(Some("limits.max_steps")), asked.zip(Some("maxSteps"))];
        self.steps = Steps { limit: limits.into_iter().flatten().min(), taken: 0 };
    }

    /// A subagent's steps count too.
    pub(crate) fn count_step(&mut self) {
        self.steps.taken = self.steps.taken.saturating_add(1);
        if let Some((limit, name)) = self.steps.limit
            && self.steps.taken > limit.get()
        {
            let why = format!("the turn has made {limit} requests to the model, which is {name}");
            self.interrupt(NoticeKind::MaxSteps, why);
        }
    }
}

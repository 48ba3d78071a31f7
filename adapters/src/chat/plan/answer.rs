//! How a posted answer compares with the saved answer to its question.

use std::collections::{HashMap, HashSet};

use jangate_protocol::json::Fingerprint;
use jangate_protocol::threads::{CallStatus, Role, ThreadMessage};

use crate::chat::outline::{SavedCall, SavedExchange, without_spaces};
use crate::chat::{Exchange, fingerprints};
use crate::messages::status;

/// A result among the posted steps.
struct PostedResult {
    step: usize,
    /// Where its call is: the reply's place among the steps, and the call's in the reply.
    call_at: (usize, usize),
    call: Fingerprint,
    result: Fingerprint,
}

/// The real results among `steps`: an `interrupted` one only says that the turn ended first.
fn results(steps: &[ThreadMessage]) -> Vec<PostedResult> {
    let (mut calls, mut results) = (HashMap::new(), Vec::new());
    for (index, step) in steps.iter().enumerate() {
        let made = step.tool_calls.iter().enumerate();
        calls.extend(made.map(|(place, call)| (&call.id, ((index, place), &call.function))));
        let call = step.tool_call_id.as_ref().and_then(|id| calls.get(id));
        if let Some((call_at, call)) = call.filter(|_| status(step) != CallStatus::Interrupted) {
            results.push(PostedResult {
                step: index,
                call_at: *call_at,
                call: fingerprints::of_call(&call.name, &call.arguments),
                result: fingerprints::of_result(step.content.as_ref()),
            });
        }
    }
    results
}

pub(super) struct Comparison<'a> {
    /// The frontend holds the saved answer, or part of it. It may stop reading while a turn goes on.
    pub(super) is_same_answer: bool,
    /// The thread has words or results that the frontend lacks.
    pub(super) is_behind: bool,
    /// Saved calls that the frontend has another result for, each with that result's place.
    pub(super) other_results: Vec<(&'a SavedCall, usize)>,
}

pub(super) fn compare<'a>(saved: &'a SavedExchange, posted: &Exchange) -> Comparison<'a> {
    let of = |steps| compare_steps(saved, steps, posted.unread_calls.unwrap_or(0));
    let whole = of(&posted.steps);
    // After a crash that step was asked for again, so the thread can have other words for it.
    let broken_step = (posted.steps.iter().rposition(|step| step.role == Role::Assistant))
        .filter(|_| posted.broke_off && !whole.is_same_answer && saved.end.is_some());
    broken_step.map_or(whole, |step| of(&posted.steps[..step]))
}

/// `steps` lack the first `unread_calls` calls.
fn compare_steps<'a>(
    saved: &'a SavedExchange,
    steps: &[ThreadMessage],
    unread_calls: usize,
) -> Comparison<'a> {
    // Some unread calls may be a subagent's, which the thread lacks, so do not skip too many.
    let read_calls = steps.iter().map(|step| step.tool_calls.len()).sum();
    let calls = &saved.calls[unread_calls.min(saved.calls.len().saturating_sub(read_calls))..];
    let replies = steps.iter().filter(|step| step.role == Role::Assistant);
    let text: String = replies.flat_map(|reply| &reply.content).map(without_spaces).collect();
    let mut posted = results(steps);
    let is_behind = saved.answer.len() > text.len()
        || calls.iter().filter(|call| !call.is_open()).count() > posted.len();

    // Equal results pair off first, since a model can make one call many times.
    let mut equal = HashMap::<_, Vec<usize>>::new();
    for (index, call) in calls.iter().enumerate().rev() {
        equal.entry((call.fingerprint, call.result)).or_default().push(index);
    }
    let mut paired = HashSet::new();
    posted.retain(|result| {
        let index = equal.get_mut(&(result.call, Some(result.result))).and_then(Vec::pop);
        paired.extend(index);
        index.is_none()
    });
    let mut unpaired = HashMap::<_, Vec<&SavedCall>>::new();
    for (_, call) in calls.iter().enumerate().filter(|(index, _)| !paired.contains(index)) {
        unpaired.entry(call.fingerprint).or_default().push(call);
    }
    let (mut other_results, mut unknown_calls) = (Vec::new(), Vec::new());
    for result in posted.into_iter().rev() {
        match unpaired.get_mut(&result.call).and_then(Vec::pop) {
            Some(call) => other_results.push((call, result.step)),
            None => unknown_calls.push(result),
        }
    }
    let is_same_answer = (saved.answer.starts_with(&text)
        || saved.was_cut() && text.starts_with(&saved.answer))
        && (saved.has_subagents || are_on_record(saved, steps, &unknown_calls));
    Comparison { is_same_answer, is_behind, other_results }
}

/// Whether every call that ran in these steps is among the question's `earlier_calls`.
pub(super) fn has_record_of(saved: &SavedExchange, steps: &[ThreadMessage]) -> bool {
    are_on_record(saved, steps, &results(steps))
}

fn are_on_record(saved: &SavedExchange, steps: &[ThreadMessage], results: &[PostedResult]) -> bool {
    let known: HashSet<_> =
        saved.earlier_calls.iter().map(|it| (it.fingerprint, it.result)).collect();
    results.iter().all(|result| {
        status(&steps[result.step]) == CallStatus::Denied
            || known.contains(&(result.call, Some(result.result)))
    })
}

/// Gives posted calls the ids that they have in `earlier_calls`, so that the runtime does not count
/// them twice. Returns whether it found any.
pub(super) fn take_recorded_ids(saved: &SavedExchange, steps: &mut [ThreadMessage]) -> bool {
    if saved.earlier_calls.is_empty() {
        return false;
    }
    let mut recorded = HashMap::<_, Vec<&str>>::new();
    for call in saved.earlier_calls.iter().rev() {
        let result = call.result.filter(|_| !call.is_open());
        recorded.entry((call.fingerprint, result)).or_default().push(&call.id);
    }
    let mut has_taken = false;
    for PostedResult { step, call_at: (reply, place), call, result } in results(steps) {
        let mut take = |result| recorded.get_mut(&(call, result)).and_then(Vec::pop);
        if let Some(id) = take(Some(result)).or_else(|| take(None)) {
            steps[reply].tool_calls[place].id = id.into();
            steps[step].tool_call_id = Some(id.into());
            has_taken = true;
        }
    }
    has_taken
}

//! The ids that callers see. Each holds its run's id, so nothing has to be stored to find that again.

const RUN_KINDS: [(&str, &str); 2] = [("run_", "r"), ("eph_", "e")];
/// A letter for the kind of run, and the digits of its id.
const RUN_CHARS: usize = 33;
const THREAD_PREFIX: &str = "responses";

/// `prefix`, and then the run.
pub(super) fn of_run(prefix: &str, run_id: &str) -> String {
    let short =
        RUN_KINDS.iter().find_map(|(long, short)| Some((*short, run_id.strip_prefix(long)?)));
    let (kind, digits) = short.unwrap_or(("", run_id));
    format!("{prefix}{kind}{digits}")
}

fn run_in(text: &str) -> Option<String> {
    RUN_KINDS.iter().find_map(|(long, short)| Some(format!("{long}{}", text.strip_prefix(short)?)))
}

/// 40 characters, which is the most that OpenAI itself takes, should the conversation move there.
pub(super) fn of_call(run_id: &str, index: usize) -> String {
    format!("{}{index:02x}", of_run("call_", run_id))
}

pub(super) fn run_of_call(id: &str) -> Option<String> {
    run_in(id.strip_prefix("call_")?.get(..RUN_CHARS)?)
}

/// `None` unless it could be a stored response's.
pub fn run_of_response(id: &str) -> Option<String> {
    run_in(id.strip_prefix("resp_").filter(|it| it.starts_with('r'))?)
}

pub(super) fn new_thread() -> String {
    crate::new_id(THREAD_PREFIX)
}

/// Whether the thread was made for responses, and so goes with the last of them.
pub fn is_responses_thread(id: &str) -> bool {
    id.strip_prefix(THREAD_PREFIX).is_some_and(|it| it.starts_with('_'))
}

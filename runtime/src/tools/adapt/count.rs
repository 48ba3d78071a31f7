//! Which tools a model gets when there are too many.

use crate::tools::AnyTool;

pub(in crate::tools) const MAX_OF_ONE_SERVER: usize = 128;
/// A notice names this many tools for each cause, and counts the rest.
const MAX_NAMED: usize = 100;

/// Shortens the lists to `max` tools in all, and returns those that it took out.
///
/// The `preferred` lists get room first, in their order. The `servers` get equal parts of the
/// rest, so that a large one cannot crowd out a small one. Each list keeps its first tools.
pub(in crate::tools) fn keep_within(
    max: usize,
    preferred: [&mut Vec<AnyTool>; 3],
    servers: &mut [Vec<AnyTool>],
) -> Vec<AnyTool> {
    let (mut room, mut left_out) = (max, Vec::new());
    let mut keep = |tools: &mut Vec<AnyTool>, sharers: usize| {
        let count = tools.len().min(room / sharers);
        left_out.extend(tools.drain(count..));
        room -= count;
    };
    preferred.into_iter().for_each(|tools| keep(tools, 1));
    // The smallest go first, and pass on the room that they do not need.
    let mut servers: Vec<_> = servers.iter_mut().collect();
    servers.sort_by_key(|tools| tools.len());
    for (sharers, tools) in (1..=servers.len()).rev().zip(servers) {
        keep(tools, sharers);
    }
    left_out
}

/// Tells the user of the tools that are past an MCP server's cap, or past the provider's `max`.
pub(in crate::tools) fn notice(
    past_server: &[AnyTool],
    past_provider: &[AnyTool],
    max: usize,
) -> Option<String> {
    let causes = [
        (format!("An MCP server can offer {MAX_OF_ONE_SERVER} tools"), past_server),
        (format!("The model's `max_tools` is {max}"), past_provider),
    ];
    let sentence = |(cause, tools): (String, &[AnyTool])| {
        let names: Vec<&str> = tools.iter().take(MAX_NAMED).map(AnyTool::name).collect();
        let more = match tools.len() - names.len() {
            0 => String::new(),
            count => format!(", and {count} more"),
        };
        format!("{cause}, so these are left out: {}{more}. ", names.join(", "))
    };
    let text: String = causes.into_iter().filter(|it| !it.1.is_empty()).map(sentence).collect();
    (!text.is_empty()).then(|| text + "To make room, list tools that are not needed in `deny`.")
}

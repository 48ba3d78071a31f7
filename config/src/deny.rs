//! Checks that each entry of `deny` can match a tool, since a misspelt entry would silently allow it.

/// The embedded runtime's own tools.
const OWN_TOOLS: [&str; 12] = [
    "read",
    "ls",
    "find",
    "grep",
    "write",
    "edit",
    "shell",
    "share_file",
    "dispatch_subagent",
    "list_subagents",
    "message_subagent",
    "stop_subagent",
];
const HOST_PREFIX: &str = "host__";
const MAX_NAME_BYTES: usize = 64;

pub(crate) fn check(pattern: &str, mcp_servers: &[&str]) -> Result<(), String> {
    let stem = pattern.strip_suffix('*').unwrap_or(pattern);
    let is_wildcard = stem.len() < pattern.len();
    if stem.contains('*') {
        return Err("* can only end a pattern, as in \"mcp__*\"".into());
    }
    let matches_prefix = |name: &str| is_wildcard && name.starts_with(stem);
    let prefixes = mcp_servers.iter().map(|server| format!("mcp__{server}__"));
    let prefixes: Vec<_> = prefixes.chain([HOST_PREFIX.into()]).collect();
    let kinds = prefixes.iter().map(String::as_str).chain(["mcp__"]);
    if OWN_TOOLS.contains(&pattern) || OWN_TOOLS.into_iter().chain(kinds).any(matches_prefix) {
        return Ok(());
    }
    let is_advertised = |name: &str| {
        let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
        is_plain && !name.is_empty() && !name.contains("__") && stem.len() <= MAX_NAME_BYTES
    };
    let fix = match prefixes.iter().find_map(|prefix| stem.strip_prefix(prefix)) {
        Some(name) if is_advertised(name) => return Ok(()),
        Some(_) => "write the name that the model sees. One with other characters than letters, \
                    digits, dashes and single underscores is respelled and ends in a hash, \
                    so deny `my.tool` as \"host__my_tool_*\""
            .into(),
        None if stem.eq_ignore_ascii_case("bash") => "write \"shell\"".into(),
        None if stem.starts_with("mcp__") => format!(
            "write \"mcp__SERVER__TOOL\" or \"mcp__SERVER__*\", for a server under `mcp` ({})",
            if mcp_servers.is_empty() { "there is none".into() } else { mcp_servers.join(", ") }
        ),
        None => format!(
            "write \"{HOST_PREFIX}{pattern}\" for a client's or a toolset's tool, \
             \"mcp__SERVER__{pattern}\" for an MCP server's, or one of {}",
            OWN_TOOLS.join(", ")
        ),
    };
    Err(format!("`{pattern}` can match no tool; {fix}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_can_match_a_tool_is_taken() {
        let good = "* shell sh* write* list_* host* host__* host__a host__a-b_c* mcp* mcp__* \
                    mcp__g* mcp__git__* mcp__git__push";
        for pattern in good.split(' ') {
            assert_eq!(check(pattern, &["git"]), Ok(()), "{pattern}");
        }
        for (pattern, fix) in [
            ("bash", "\"shell\""),
            ("Shell", "edit, shell"),
            ("", "one of read"),
            ("refund", "\"host__refund\""),
            ("refund_*", "\"host__refund_*\""),
            ("host_refund", "\"host__"),
            ("host__", "the name that the model sees"),
            ("host__crm.refund", "respelled"),
            ("host__crm__refund", "respelled"),
            (&format!("host__{}", "a".repeat(59)), "respelled"),
            ("mcp__git", "\"mcp__SERVER__*\""),
            ("mcp__github__*", "(git)"),
            ("*_delete", "only end"),
            ("host__**", "only end"),
        ] {
            let error = check(pattern, &["git"]).unwrap_err();
            assert!(error.contains(fix), "{error}");
        }
    }
}

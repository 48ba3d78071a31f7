//! A frontend's name for a tool, and the runtime's.
//!
//! The runtime refuses a host tool with a name that Jan keeps for itself, such as `web_search`.
//! A frontend cannot know those names, so such a tool is declared with a suffix.

use jangate_protocol::tools::{InvalidDeclaration, InvalidTools, check_declarations};

const SUFFIX: &str = "-in-frontend";

/// True too for a reserved name that already has suffixes, so that no two tools get one name.
fn needs_suffix(name: &str) -> bool {
    let stem = name.trim_end_matches(SUFFIX);
    matches!(
        check_declarations(vec![stem], |name| Ok((name, true)), |name| *name),
        Err(InvalidTools::Declaration { why: InvalidDeclaration::ReservedName { .. }, .. })
    )
}

/// The name that the runtime is given for a frontend's tool.
pub(crate) fn declared_name(name: &str) -> String {
    if needs_suffix(name) { format!("{name}{SUFFIX}") } else { name.into() }
}

/// The reverse of [`declared_name`].
pub(crate) fn page_name(declared: &str) -> &str {
    declared.strip_suffix(SUFFIX).filter(|name| needs_suffix(name)).unwrap_or(declared)
}

/// The name that a frontend knows any tool by, from the name that the model sees.
pub(crate) fn shown_name(advertised: &str) -> &str {
    advertised.strip_prefix("host__").map_or(advertised, page_name)
}

#[cfg(test)]
mod tests {
    use jangate_protocol::tools::advertised_name;

    use super::*;

    #[test]
    fn only_reserved_names_change_and_each_is_shown_as_it_was_given() {
        for (name, declared) in [
            ("locate", "locate"),
            ("next-in-frontend", "next-in-frontend"),
            ("web_search", "web_search-in-frontend"),
            ("read-in-frontend", "read-in-frontend-in-frontend"),
        ] {
            assert_eq!(declared_name(name), declared);
            assert_eq!(shown_name(&advertised_name(declared)), name);
        }
    }
}

//! A frontend's name for a tool, and the runtime's.

pub(crate) use jangate_protocol::tools::{declared_name, page_name};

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

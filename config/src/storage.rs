//! Which profiles share users' threads, files and memory.

const UNSCOPED: &str = "unscoped";
const SCOPE_PREFIX: &str = "scope:";

/// Profiles whose storages have the same name see the same data.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Storage {
    pub name: String,
    /// Whether the name comes from the profile's `storage` key, rather than from its `scope`.
    pub is_stated: bool,
}

impl Storage {
    pub fn new(stated: Option<&str>, scope: Option<&str>) -> Self {
        let name = match (stated, scope) {
            (Some(name), _) => name.into(),
            (None, Some(scope)) => format!("{SCOPE_PREFIX}{scope}"),
            (None, None) => UNSCOPED.into(),
        };
        Self { name, is_stated: stated.is_some() }
    }

    /// Whether `name` is one that a profile without a `storage` key gets from its scope.
    pub fn follows_a_scope(name: &str) -> bool {
        name == UNSCOPED || name.starts_with(SCOPE_PREFIX)
    }
}

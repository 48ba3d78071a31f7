//! Arguments that a model writes in another form than the tool declared.
//!
//! Only the provider sees that form. Calls are saved, and shown to clients, in the tool's own.

use jangate_protocol::json;

use super::names::Respelling;

/// The one argument of a tool whose own schema takes no object.
pub(super) const WRAPPER: &str = "value";

pub(in crate::tools) enum Translation {
    Respelled(Respelling),
    Wrapped,
}

impl Translation {
    /// `bare` is the call's own JSON if that is no object, since a prompt has `{}` in its place.
    pub(in crate::tools) fn for_model(&self, arguments: &mut String, bare: Option<&String>) {
        match (self, bare) {
            (Self::Respelled(names), _) => names.apply_to_arguments(arguments),
            (Self::Wrapped, Some(bare)) => *arguments = format!(r#"{{"{WRAPPER}":{bare}}}"#),
            (Self::Wrapped, None) => {}
        }
    }

    /// Arguments that the tool cannot take either way stay as they were written.
    pub(in crate::tools) fn for_tool(&self, arguments: &mut String) {
        match self {
            Self::Respelled(names) => names.reversed().apply_to_arguments(arguments),
            Self::Wrapped => {
                if let Ok(written) = json::tree(&json::repaired(arguments.clone()))
                    && let Some(value) = written.get(WRAPPER).filter(|it| !it.is_object())
                {
                    *arguments = value.to_string();
                }
            }
        }
    }
}

//! What a profile asks of its sandbox.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::Network;
use crate::settings::{MIB, ProfileSettings};
use crate::values::size;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Sandbox {
    Bubblewrap,
    Landlock,
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Resources {
    /// The most memory that one shell command, or one sandboxed `command`, may hold.
    #[serde(deserialize_with = "size")]
    pub memory: usize,
    /// The most processes and threads that it may have.
    pub processes: NonZeroU32,
}

impl Default for Resources {
    fn default() -> Self {
        Self { memory: 1024 * MIB, processes: const { NonZeroU32::new(256).unwrap() } }
    }
}

impl ProfileSettings {
    pub(crate) fn sandboxes_command(&self) -> bool {
        !self.is_acp() && self.puts_program_in_bubblewrap()
    }

    fn puts_program_in_bubblewrap(&self) -> bool {
        self.command.is_some() && self.sandbox.map_or(self.builtins, |it| it == Sandbox::Bubblewrap)
    }

    /// Refuses a key that nothing would enforce. An error is the key and the problem.
    pub(crate) fn check_sandbox(&self) -> Result<(), (&'static str, &'static str)> {
        let is_bare_command = self.command.is_some() && !self.puts_program_in_bubblewrap();
        if is_bare_command && self.sandbox == Some(Sandbox::Landlock) {
            let why = "Landlock confines only the embedded runtime's shell; write \"bubblewrap\", \
                       or \"none\" if all its users trust each other";
            return Err(("sandbox", why));
        }
        let has_no_sandbox = is_bare_command || self.sandbox == Some(Sandbox::None);
        let unenforced = [
            ("network", has_no_sandbox && matches!(self.network, Network::Hosts(_))),
            ("resources", has_no_sandbox && self.resources != Resources::default()),
            ("readable", is_bare_command && !self.readable.is_empty()),
        ];
        let why = "only a sandbox obeys this; remove it, or set sandbox = \"bubblewrap\"";
        unenforced
            .into_iter()
            .find(|(_, is_set)| *is_set)
            .map_or(Ok(()), |(key, _)| Err((key, why)))
    }
}

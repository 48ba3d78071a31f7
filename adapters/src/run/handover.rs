//! For a front whose callers never answer a run. A call of their functions ends it instead, and their
//! next request has the results.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Handover {
    /// The run fails if it ends without such a call.
    pub needs_call: bool,
    /// If false, only a step's first call is handed over.
    pub is_parallel: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HandedCall {
    /// As the thread has it.
    pub id: String,
    /// As it was declared to the runtime.
    pub name: String,
    /// JSON text.
    pub arguments: String,
}

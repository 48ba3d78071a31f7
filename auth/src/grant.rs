//! An identity that is stored with the work which it admitted, and does not expire.

use serde::{Deserialize, Serialize};

use crate::Identity;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Grant {}

#[allow(clippy::todo)]
impl Grant {
    pub fn of(_identity: &Identity) -> Self {
        todo!()
    }

    /// As it was admitted, with no check. Use it only to end that work in good order.
    pub fn as_admitted(&self) -> Identity {
        todo!()
    }
}

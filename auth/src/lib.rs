//! Token in, [`Identity`] out.

mod identity;
mod issuer;
mod local;
mod verifier;

pub use identity::{Identity, Owner};
pub use local::{KeyError, LocalKey};
pub use verifier::{Rejected, Verifier};

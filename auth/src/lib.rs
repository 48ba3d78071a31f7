//! Token in, [`Identity`] out.

mod act_as;
mod api_key;
mod claims;
mod cluster;
mod file_link;
mod grant;
mod identity;
mod issuer;
mod jwks;
mod keys;
mod link;
mod local;
mod token;
mod verifier;

pub use act_as::{Actor, BackEnd, NotIssued, Wanted};
pub use api_key::{ApiKey, KeyMaker, NoKey};
pub use cluster::ClusterKey;
pub use file_link::{FileLinkKey, FilePass};
pub use grant::Grant;
pub use identity::Identity;
pub use local::{KeyError, LOCAL_ISSUER, LOCAL_SUBJECT, LocalKey};
pub use verifier::{Rejected, Verifier};

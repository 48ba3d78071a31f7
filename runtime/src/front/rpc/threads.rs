//! The `thread/*` methods.

use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::{Empty, method};
use jangate_protocol::threads::{ThreadRef, ThreadUpdateParams};
use serde_json::{Value, json};

use super::envelope::Params;
use super::sessions::Sessions;

pub(super) async fn call(
    name: &str,
    params: Params,
    sessions: &mut Sessions,
) -> Result<Value, RpcError> {
    let threads = sessions.backend.home.threads();
    Ok(match name {
        method::THREAD_LIST => json!(threads?.list(params.read_or_default()?).await?),
        method::THREAD_READ => json!(threads?.read(params.read()?).await?),
        method::THREAD_UPDATE => {
            let ThreadUpdateParams { thread_id, title } = params.read()?;
            json!(threads?.rename(thread_id, &title).await?)
        }
        method::THREAD_DELETE => {
            let ThreadRef { thread_id } = params.read()?;
            threads?.delete(thread_id.clone()).await?;
            sessions.remove(&thread_id);
            json!(Empty {})
        }
        _ => return Err(RpcError::method_not_found(name)),
    })
}

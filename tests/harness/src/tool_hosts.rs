//! Tool hosts for the toolset `crm`, and clients of it.

use crate::{Gateway, Peer, Setup, Value, json};

pub fn read_tool(name: &str) -> Value {
    json!({"name": name, "capability": "read"})
}

impl Setup {
    pub fn with_crm() -> Self {
        Self::new().set("profiles.default.toolsets", "crm")
    }
}

impl Gateway {
    pub async fn connect_host(&self, toolset: &str) -> Peer {
        let token = self.token_for("service", &["--scope", &format!("tools:{toolset}")]).await;
        self.try_connect("/v1/tools", &token).await.unwrap()
    }

    /// A tool host that has registered `crm`, by default with the one tool `lookup`.
    pub async fn host(&self, mut registration: Value) -> Peer {
        registration["toolset"] = json!("crm");
        registration
            .as_object_mut()
            .unwrap()
            .entry("tools")
            .or_insert(json!([read_tool("lookup")]));
        let mut host = self.connect_host("crm").await;
        host.ok("gateway/tools/register", registration).await;
        host
    }

    pub async fn client_in_session(&self, options: Value) -> (Peer, Value) {
        let mut client = self.connect().await;
        client.handshake().await;
        let session = client.session(options).await;
        (client, session)
    }

    /// A client whose turn on the demo model has just called `tool`.
    pub async fn client_calling(&self, tool: &str) -> (Peer, Value) {
        let (mut client, session) = self.client_in_session(json!({})).await;
        client.start_turn(&session, format!("/call host__{tool}")).await;
        client.event("tool_call").await;
        (client, session)
    }
}

/// Answers the next call that comes to `peer`, and returns it.
pub async fn answer_call(peer: &mut Peer, content: &str) -> Value {
    let request = peer.event("tool_request").await;
    peer.respond(&request, content).await;
    request
}

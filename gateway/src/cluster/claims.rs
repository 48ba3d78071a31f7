//! Names that only one node may act under.

use std::time::Duration;

use super::{Cluster, Node};

pub(crate) enum Claim {
    /// This node has the name. That is also the answer while Valkey is down.
    Own,
    Of(Node),
    OfLostNode,
}

impl Cluster {
    /// Takes the name for `life`, unless it is taken. With no `life`, it only looks.
    pub(crate) async fn claim(&self, name: &str, life: Option<Duration>) -> Claim {
        let mut command = redis::cmd(if life.is_some() { "SET" } else { "GET" });
        command.arg(self.key(name));
        if let Some(life) = life {
            command.arg(&self.own.id).arg("NX").arg("GET").arg("EX").arg(life.as_secs());
        }
        let Some(mut valkey) = self.connection() else { return Claim::Own };
        let holder = self.check(command.query_async::<Option<String>>(&mut valkey).await).flatten();
        match holder.filter(|holder| *holder != self.own.id) {
            None => Claim::Own,
            Some(holder) => {
                self.node_of(&holder).ok().flatten().map_or(Claim::OfLostNode, Claim::Of)
            }
        }
    }

    /// Frees the name, if this node has it.
    pub(crate) async fn release(&self, name: &str) {
        const RELEASE: &str =
            "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";
        if let Some(mut valkey) = self.connection() {
            self.check(
                redis::cmd("EVAL")
                    .arg(RELEASE)
                    .arg(1)
                    .arg(self.key(name))
                    .arg(&self.own.id)
                    .exec_async(&mut valkey)
                    .await,
            );
        }
    }
}

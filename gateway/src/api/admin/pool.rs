//! `/admin/pool`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use crate::api::nodes::{Forwarder, FromNode};
use crate::pool::{Pool, PoolStatus};

/// What other nodes ask.
pub(in crate::api) const NODE_ROUTE: &str = "/v1/cluster/pool";

pub(super) async fn show(
    State(pool): State<Arc<Pool>>,
    State(forwarder): State<Forwarder>,
) -> Json<Value> {
    let (others, unreachable) = forwarder.ask_other_nodes(NODE_ROUTE).await;
    let mut all = json!(others.into_iter().fold(pool.status(), sum));
    all["unreachableNodes"] = unreachable.into();
    Json(all)
}

pub(in crate::api) async fn show_for_node(
    _: FromNode,
    State(pool): State<Arc<Pool>>,
) -> Json<PoolStatus> {
    Json(pool.status())
}

fn sum(mut all: PoolStatus, more: PoolStatus) -> PoolStatus {
    (all.max, all.children) = (all.max.saturating_add(more.max), all.children + more.children);
    for more in more.profiles {
        match all.profiles.iter_mut().find(|it| it.name == more.name) {
            None => all.profiles.push(more),
            Some(all) => {
                (all.warm, all.starting) = (all.warm + more.warm, all.starting + more.starting);
                (all.waiting, all.failing) =
                    (all.waiting + more.waiting, all.failing || more.failing);
            }
        }
    }
    all
}

//! Taking over the runs of nodes that are gone.

use super::deletion;
use super::row::{Place, RunRow};
use super::scheduling::BATCH;
use crate::sql::{Tx, params};
use crate::{Result, Store, nodes};

impl Store {
    /// Takes over from every node that is neither `node` nor a member. Runs that they had claimed, or that are
    /// tied to them with [`super::Tie::Always`] or while not waiting, count a crash and become ready. Those
    /// never accepted are deleted. Returns how many became ready.
    pub async fn recover_runs(&self, node: &str) -> Result<u64> {
        let sql = "SELECT user_id, id FROM runs WHERE needs_a_node = TRUE AND (
                       (place = 'claimed' AND node <> $1 AND node NOT IN (SELECT id FROM nodes))
                       OR (tie_node <> $1 AND tie_node NOT IN (SELECT id FROM nodes)
                           AND (tie = 'always' OR open_requests = 0)))
                   LIMIT $2";
        let (node, own) = (node.to_owned(), node.to_owned());
        let find = move |tx: &mut Tx| tx.query(sql, params![node, BATCH]);
        self.make_ready(find, move |tx, run| recover(tx, run, &own)).await
    }
}

fn recover(tx: &mut Tx, mut run: RunRow, own_node: &str) -> Result<bool> {
    let members = nodes::ids(tx)?;
    let is_live = |node: &str| node == own_node || members.iter().any(|id| id == node);
    if run.needed_nodes().all(is_live) {
        return Ok(false);
    }
    if !run.head.is_accepted {
        return deletion::delete(tx, run).map(|()| false);
    }
    run.crashes = run.crashes.saturating_add(1);
    // The tie stays, for the next claimer to act on. Its node is lost only once.
    run.standing.tie_node.take_if(|node| !is_live(node));
    run.move_to(Place::Ready);
    run.save(tx).map(|()| true)
}

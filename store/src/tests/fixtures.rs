//! Runs, commits and commands to start from, and short ways to use them.

use std::sync::Arc;
use std::time::Duration;

use jangate_protocol::event::Usage;
use jangate_protocol::gateway::Owner;
use jangate_protocol::runs::{Run, RunStatus};

use super::TestStore;
use crate::runs::*;
use crate::sql::params;

pub(crate) const NODE: &str = "node";
pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const NO_CAPS: Caps = Caps { open_runs: 0, bytes: 0, kept_at_least: Duration::ZERO };

pub(crate) fn user(subject: &str) -> Owner {
    Owner { issuer: "issuer".into(), tenant: None, subject: subject.into() }
}

pub(crate) fn ada() -> Owner {
    user("ada")
}

/// Ada's, without a thread.
pub(crate) fn queued(id: &str) -> NewRun {
    NewRun {
        id: id.into(),
        owner: ada(),
        profile: "default".into(),
        scope: None,
        storage: "main".into(),
        thread_id: None,
        is_chat: false,
        grant: "grant".into(),
        metadata: None,
        key: None,
        firing: None,
        node: NODE.into(),
        tie: None,
        start: Start::Queued { input: "input".into(), if_busy: IfBusy::Refuse },
        caps: NO_CAPS,
    }
}

pub(crate) fn at_once(id: &str) -> NewRun {
    NewRun { start: Start::Now, ..queued(id) }
}

pub(crate) fn in_thread(id: &str, if_busy: IfBusy) -> NewRun {
    let start = Start::Queued { input: "input".into(), if_busy };
    NewRun { thread_id: Some("thread".into()), start, ..queued(id) }
}

pub(crate) fn commit(id: &str, fence: u64, next: Next) -> Commit {
    Commit {
        id: id.into(),
        fence,
        begun: None,
        piece: None,
        checkpoint: None,
        asked: Vec::new(),
        withdrawn: Vec::new(),
        absorbed: Vec::new(),
        made_progress: false,
        usage: Usage::default(),
        caps: NO_CAPS,
        next,
    }
}

pub(crate) fn begun() -> Option<Begun> {
    Some(Begun { thread_id: None, setup: "setup".into(), history: "history".into() })
}

pub(crate) fn piece(first: u64, last: u64, lines: &str) -> Option<Piece> {
    Some(Piece { first, last, lines: lines.into() })
}

pub(crate) fn asked(ids: &[&str]) -> Vec<(String, String)> {
    ids.iter().map(|id| (String::from(*id), format!("\"{id}\""))).collect()
}

pub(crate) fn sleep(seen_command: u64) -> Next {
    Next::Sleep { time: HOUR, seen_command }
}

pub(crate) fn end_with(result: &str, seen_command: u64) -> Next {
    let status = RunStatus::Completed;
    let ending = Ending { status, result: result.into(), output: None, error: None };
    Next::End { ending, seen_command }
}

pub(crate) fn end() -> Next {
    end_with("result", u64::MAX)
}

pub(crate) fn answer(ids: &[&str]) -> CommandEffect {
    let request_ids = ids.iter().map(|id| String::from(*id)).collect();
    CommandEffect::Answer { request_ids, grant: "renewed".into(), tied_to: None }
}

impl TestStore {
    /// Returns the runs that it has stopped.
    pub(crate) async fn admit(&self, run: NewRun) -> Vec<String> {
        match self.create_run(run).await.unwrap() {
            Created::New { stopped } => stopped,
            _ => panic!("the run was refused"),
        }
    }

    pub(crate) async fn send(&self, commit: Commit) -> Committed {
        self.commit_run(Arc::new(commit)).await.unwrap()
    }

    pub(crate) async fn keep(&self, commit: Commit) {
        assert_eq!(self.send(commit).await, Committed::Stored { is_over_cap: false });
    }

    /// Admits the run, begins it under the fencing number 0 with these requests, and goes on to `next`.
    pub(crate) async fn begin(&self, run: NewRun, requests: &[&str], next: Next) {
        let first = Commit { begun: begun(), asked: asked(requests), ..commit(&run.id, 0, next) };
        self.admit(NewRun { start: Start::Now, ..run }).await;
        self.keep(first).await;
    }

    pub(crate) async fn claim(&self, id: &str) -> Claimed {
        self.claim_run(id, NODE).await.unwrap().expect("the run is not ready")
    }

    pub(crate) async fn finish(&self, id: &str) {
        self.keep(commit(id, self.claim(id).await.head.fence, end())).await;
    }

    pub(crate) async fn tell(&self, id: &str, effect: CommandEffect) -> Commanded {
        let command = NewCommand { body: "command".into(), effect, caps: NO_CAPS };
        self.add_command(id, command).await.unwrap()
    }

    /// Ada's.
    pub(crate) async fn shown(&self, id: &str) -> Run {
        self.run(&ada(), id).await.unwrap().expect("there is no such run").run
    }

    pub(crate) async fn pending(&self, id: &str) -> Vec<String> {
        self.shown(id).await.pending.iter().map(|it| it.get().replace('"', "")).collect()
    }

    pub(crate) async fn ready(&self) -> Vec<String> {
        self.ready_runs("", 100).await.unwrap().into_iter().map(|it| it.id).collect()
    }

    /// Everyone's runs, accepted or not.
    pub(crate) async fn all_ids(&self) -> Vec<String> {
        self.read(|tx| tx.query("SELECT id FROM runs ORDER BY id", params![])).await.unwrap()
    }

    /// Checks each counter against what it counts, and that no row is left of a run that is gone.
    pub(crate) async fn audit(&self) {
        let tables = ["texts", "pieces", "checkpoints", "commands", "request_ids", "open_requests"];
        let rows =
            tables.map(|it| format!("SELECT run_id, body FROM run_{it}")).join(" UNION ALL ");
        let sum = |of: &str, rows: &str| format!("(SELECT coalesce(sum({of}), 0) FROM {rows})");
        let (total, count) = (
            |of: &str| sum(of, "run_totals"),
            |such: &str| sum("1", &format!("runs WHERE {such}")),
        );
        let run_bytes =
            sum("64 + octet_length(body)", &format!("({rows}) AS it WHERE run_id = id"));
        let requests = sum("1", "run_open_requests WHERE run_id = id");
        let (user_bytes, user_open) = (
            sum("bytes", "runs WHERE user_id = run_users.id"),
            count("user_id = run_users.id AND ended_at IS NULL"),
        );
        let mut faults = vec![
            format!("({rows}) AS it WHERE run_id NOT IN (SELECT id FROM runs)"),
            format!("runs WHERE bytes <> 512 + {run_bytes} OR open_requests <> {requests}"),
            "runs WHERE user_id NOT IN (SELECT id FROM run_users)".into(),
            format!(
                "run_users WHERE bytes = 0 OR bytes <> {user_bytes} OR open_runs <> {user_open}"
            ),
            format!("(SELECT 1) AS one WHERE {} <> {}", total("bytes"), sum("bytes", "runs")),
        ];
        faults.extend(["queued", "running", "waiting"].map(|status| {
            format!(
                "(SELECT 1) AS one WHERE {} <> {}",
                total(status),
                count(&format!("status = '{status}'"))
            )
        }));
        let check = self.read(move |tx| {
            let mut found = Vec::new();
            for fault in &faults {
                if tx.query_one::<bool>(&format!("SELECT TRUE FROM {fault}"), params![])?.is_some()
                {
                    found.push(fault.clone());
                }
            }
            Ok(found)
        });
        assert_eq!(check.await.unwrap(), [""; 0]);
    }
}

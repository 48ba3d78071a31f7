//! Random lives of runs, compared after each step with a model that has no indexes and no counters.

use std::collections::BTreeSet;
use std::sync::Arc;

use jangate_protocol::gateway::Owner;
use jangate_protocol::runs::RunStatus;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::fixtures::*;
use super::{TestStore, store};
use crate::runs::*;

const REQUESTS: [&str; 3] = ["x", "y", "z"];

/// `run` picks one of the runs made so far, counting back from the newest.
#[derive(Debug, Clone)]
enum Step {
    Create { user: usize, thread: usize, start: u8 },
    Claim { run: usize },
    Commit { run: usize, next: u8, ask: Option<usize>, is_stale: bool, has_seen_all: bool },
    Answer { run: usize, request: usize },
    Steer { run: usize },
    Stop { run: usize },
    Wake,
    Restart,
    DeleteThread { user: usize, thread: usize },
    Forget,
}

fn step() -> impl Strategy<Value = Step> {
    let (run, place) = (|| 0..4_usize, || (0..2_usize, 0..2_usize));
    let (rarely, often) = (proptest::bool::weighted(0.1), proptest::bool::weighted(0.8));
    let commit = (run(), 0..5_u8, proptest::option::of(0..3_usize), rarely, often);
    prop_oneof![
        4 => (place(), 0..4_u8).prop_map(|((user, thread), start)| Step::Create { user, thread, start }),
        8 => run().prop_map(|run| Step::Claim { run }),
        12 => commit.prop_map(|(run, next, ask, is_stale, has_seen_all)| {
            Step::Commit { run, next, ask, is_stale, has_seen_all }
        }),
        4 => (run(), 0..3_usize).prop_map(|(run, request)| Step::Answer { run, request }),
        2 => run().prop_map(|run| Step::Steer { run }),
        1 => run().prop_map(|run| Step::Stop { run }),
        2 => prop_oneof![Just(Step::Wake), Just(Step::Restart), Just(Step::Forget)],
        1 => place().prop_map(|(user, thread)| Step::DeleteThread { user, thread }),
    ]
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Behind,
    Ready,
    Claimed,
    Asleep,
    Ended,
    Gone,
}

#[derive(Default)]
struct ModelRun {
    id: String,
    user: usize,
    thread: usize,
    place: Place,
    is_accepted: bool,
    has_begun: bool,
    is_stopping: bool,
    fence: u64,
    /// The kind of commit that gave up the latest claim.
    released_by: Option<u8>,
    crashes: u32,
    commands: u64,
    asked: BTreeSet<&'static str>,
    open: Vec<&'static str>,
}

fn owner(number: usize) -> Owner {
    user(["ada", "bob"][number])
}

impl ModelRun {
    fn is_open(&self) -> bool {
        !matches!(self.place, Place::Ended | Place::Gone)
    }

    fn status(&self) -> RunStatus {
        match self.place {
            Place::Ended => RunStatus::Completed,
            _ if !self.open.is_empty() => RunStatus::Waiting,
            Place::Claimed => RunStatus::Running,
            _ => RunStatus::Queued,
        }
    }

    fn stop(&mut self) {
        (self.is_stopping, self.open) = (true, Vec::new());
        self.commands += 1;
        if self.place != Place::Claimed {
            self.place = Place::Ready;
        }
    }

    async fn claim(&mut self, store: &TestStore) {
        let claimed = store.claim_run(&self.id, NODE).await.unwrap();
        assert_eq!(claimed.is_some(), self.place == Place::Ready);
        if let Some(it) = claimed {
            (self.place, self.fence, self.released_by) = (Place::Claimed, self.fence + 1, None);
            assert_eq!(
                (it.head.fence, it.crashes, it.last_command),
                (self.fence, self.crashes, self.commands)
            );
            assert_eq!((it.setup.is_some(), it.is_stopping), (self.has_begun, self.is_stopping));
            assert_eq!(it.requests.iter().map(|it| it.0.as_str()).collect::<Vec<_>>(), self.open);
        }
    }

    async fn commit(
        &mut self,
        store: &TestStore,
        kind: u8,
        ask: Option<usize>,
        is_stale: bool,
        has_seen_all: bool,
    ) {
        let (seen, ask) =
            (if has_seen_all { self.commands } else { 0 }, ask.map(|it| REQUESTS[it]));
        let (next, place) = match kind {
            0 | 1 => (Next::GoOn, Place::Claimed),
            2 => (sleep(seen), if seen < self.commands { Place::Ready } else { Place::Asleep }),
            3 => (Next::HandOn { is_crash: true }, Place::Ready),
            _ => (end_with("", seen), Place::Ended),
        };
        let fence = if is_stale { self.fence.wrapping_sub(1) } else { self.fence };
        let mut expected = Committed::Stored { is_over_cap: false };
        if is_stale || self.place == Place::Gone {
            expected = Committed::Fenced;
        } else if self.place != Place::Claimed {
            expected = if self.released_by == Some(kind) { expected } else { Committed::Fenced };
        } else if place == Place::Ended && seen < self.commands {
            expected = Committed::HasNewCommands;
        } else {
            (self.is_accepted, self.has_begun, self.place) = (true, true, place);
            self.open.extend(ask.filter(|it| self.asked.insert(it) && !self.is_stopping));
            self.open.retain(|_| place != Place::Ended);
            self.crashes += u32::from(kind == 3);
            self.released_by = Some(kind).filter(|_| place != Place::Claimed);
        }
        let sent = Commit {
            begun: begun(),
            asked: asked(ask.as_slice()),
            ..commit(&self.id, fence, next)
        };
        let sent = Arc::new(sent);
        for _ in 0..2 {
            assert_eq!(store.commit_run(sent.clone()).await.unwrap(), expected);
        }
    }

    async fn tell(&mut self, store: &TestStore, effect: CommandEffect) {
        let mut expected = Commanded::Added;
        let mut wakes = self.has_begun && self.open.is_empty();
        match &effect {
            _ if !self.is_open() || self.is_stopping => expected = Commanded::TooLate,
            CommandEffect::Stop | CommandEffect::StopUnder(_) => self.stop(),
            CommandEffect::Steer => self.commands += 1,
            CommandEffect::Answer { request_ids, .. } => match request_ids[0].as_str() {
                id if !self.asked.contains(id) => expected = Commanded::UnknownRequest(id.into()),
                id if !self.open.contains(&id) => expected = Commanded::NotOpen(id.into()),
                id => {
                    self.open.retain(|it| *it != id);
                    (self.commands, self.crashes, wakes) = (self.commands + 1, 0, true);
                }
            },
        }
        if expected == Commanded::Added && wakes && self.place == Place::Asleep {
            self.place = Place::Ready;
        }
        assert_eq!(store.tell(&self.id, effect).await, expected);
    }
}

/// Oldest first.
#[derive(Default)]
struct Model(Vec<ModelRun>);

impl Model {
    fn pick(&mut self, back: usize) -> &mut ModelRun {
        let index = self.0.len().saturating_sub(back + 1);
        &mut self.0[index]
    }

    fn in_thread(&mut self, user: usize, thread: usize) -> impl Iterator<Item = &mut ModelRun> {
        self.0.iter_mut().filter(move |it| (it.user, it.thread) == (user, thread))
    }

    fn at(&mut self, place: Place) -> impl Iterator<Item = &mut ModelRun> {
        self.0.iter_mut().filter(move |it| it.place == place)
    }

    async fn create(&mut self, store: &TestStore, user: usize, thread: usize, kind: u8) {
        let id = format!("{:03}", self.0.len());
        let queue = |if_busy| Start::Queued { input: String::new(), if_busy };
        let start = match kind {
            0 => Start::Now,
            1 => queue(IfBusy::Refuse),
            2 => queue(IfBusy::Wait),
            _ => queue(IfBusy::Stop(String::new())),
        };
        let new = NewRun {
            owner: owner(user),
            thread_id: Some(thread.to_string()),
            start,
            ..queued(&id)
        };
        if kind < 2 && self.in_thread(user, thread).any(|it| it.is_open()) {
            return assert!(matches!(store.create_run(new).await, Ok(Created::ThreadIsBusy)));
        }
        let mut stopped = Vec::new();
        for run in
            self.in_thread(user, thread).filter(|it| kind == 3 && it.is_open() && !it.is_stopping)
        {
            run.stop();
            stopped.push(run.id.clone());
        }
        assert_eq!(store.admit(new).await, stopped);
        let place = if kind == 0 { Place::Claimed } else { Place::Behind };
        self.0.push(ModelRun {
            id,
            user,
            thread,
            place,
            is_accepted: kind != 0,
            ..ModelRun::default()
        });
    }

    async fn take(&mut self, store: &TestStore, step: Step) {
        match step {
            Step::Create { user, thread, start } => self.create(store, user, thread, start).await,
            Step::Claim { run } => self.pick(run).claim(store).await,
            Step::Commit { run, next, ask, is_stale, has_seen_all } => {
                self.pick(run).commit(store, next, ask, is_stale, has_seen_all).await;
            }
            Step::Answer { run, request } => {
                self.pick(run).tell(store, answer(&[REQUESTS[request]])).await
            }
            Step::Steer { run } => self.pick(run).tell(store, CommandEffect::Steer).await,
            Step::Stop { run } => self.pick(run).tell(store, CommandEffect::Stop).await,
            Step::Wake => {
                store.advance(HOUR);
                assert_eq!(
                    store.wake_runs().await.unwrap(),
                    self.at(Place::Asleep).next().is_some()
                );
                self.at(Place::Asleep).for_each(|it| it.place = Place::Ready);
            }
            Step::Restart => {
                let count = self.at(Place::Claimed).filter(|it| it.is_accepted).count();
                assert_eq!(store.recover_runs("next").await.unwrap(), count as u64);
                for run in self.at(Place::Claimed) {
                    run.place = if run.is_accepted { Place::Ready } else { Place::Gone };
                    run.crashes += 1;
                }
            }
            Step::DeleteThread { user, thread } => {
                let open = self.in_thread(user, thread).filter(|it| it.is_open());
                let open: Vec<_> = open.map(|it| it.id.clone()).collect();
                let deleted =
                    store.delete_runs_of_thread(&owner(user), "main", &thread.to_string()).await;
                assert_eq!(deleted.unwrap(), open);
                self.in_thread(user, thread).for_each(|it| it.place = Place::Gone);
            }
            Step::Forget => {
                store.forget_runs(HOUR, Some(0)).await.unwrap();
                self.at(Place::Ended).for_each(|it| it.place = Place::Gone);
            }
        }
        for (user, thread) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let first = self.in_thread(user, thread).find(|it| it.is_open());
            first
                .into_iter()
                .filter(|it| it.place == Place::Behind)
                .for_each(|it| it.place = Place::Ready);
        }
    }

    async fn compare(&self, store: &TestStore) {
        let kept: Vec<_> = self.0.iter().filter(|it| it.place != Place::Gone).collect();
        assert_eq!(store.all_ids().await, kept.iter().map(|it| it.id.as_str()).collect::<Vec<_>>());
        for run in &kept {
            let head = store.run_head(&owner(run.user), &run.id).await.unwrap();
            assert_eq!(
                head.map(|it| it.status),
                run.is_accepted.then(|| run.status()),
                "{}",
                run.id
            );
        }
        let first_ready = |user| {
            let ready = kept.iter().filter(|it| it.user == user && it.place == Place::Ready);
            ready
                .min_by_key(|it| (!it.is_stopping, !(it.has_begun || it.is_stopping)))
                .map(|it| it.id.clone())
        };
        let ready: BTreeSet<_> = (0..2).filter_map(first_ready).collect();
        assert_eq!(BTreeSet::from_iter(store.ready().await), ready);
        for (status, count) in store.count_open_runs().await.unwrap() {
            assert_eq!(kept.iter().filter(|it| it.status() == status).count() as u64, count);
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_store_does_what_the_model_does(steps in proptest::collection::vec(step(), 0..120)) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let (store, mut model) = (store().await, Model::default());
            model.create(&store, 0, 0, 0).await;
            for step in steps {
                model.take(&store, step).await;
                model.compare(&store).await;
            }
            store.audit().await;
        });
    }
}

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

type Profile = Arc<&'static str>;
type TestAction = Action<&'static str, u64, &'static str>;
type TestScheduler = Scheduler<&'static str, u64, &'static str>;

fn configure<const N: usize, W>(
    scheduler: &mut Scheduler<&'static str, u64, W>,
    names: [&'static str; N],
    warm: usize,
    max: usize,
) -> [Profile; N] {
    let profiles = names.map(Arc::new);
    scheduler.configure(profiles.iter().cloned(), warm, max);
    profiles
}

/// A scheduler with the one profile `p`.
fn with_one_profile(warm: usize, max: usize) -> (TestScheduler, Profile, Instant) {
    let mut scheduler = TestScheduler::new();
    let [profile] = configure(&mut scheduler, ["p"], warm, max);
    (scheduler, profile, Instant::now())
}

fn actions(scheduler: &mut TestScheduler, now: Instant) -> Vec<TestAction> {
    std::iter::from_fn(|| scheduler.next_action(now)).collect()
}

fn start(profile: &'static str, number: u64) -> TestAction {
    Action::Start { profile: Arc::new(profile), number }
}

fn is_ready(scheduler: &TestScheduler) -> bool {
    scheduler.queues().any(|(_, counts)| counts.is_ready)
}

#[test]
fn a_leased_spare_is_replaced_only_within_the_maximum() {
    let (mut scheduler, p, now) = with_one_profile(1, 2);
    assert_eq!(actions(&mut scheduler, now), [start("p", 1)]);
    scheduler.started(1, 1);
    scheduler.wait(p.clone(), "a");
    assert_eq!(actions(&mut scheduler, now), [Action::Give("a", 1), start("p", 2)]);
    scheduler.wait(p, "b");
    scheduler.started(2, 2);
    assert_eq!(actions(&mut scheduler, now), [Action::Give("b", 2)]);
    scheduler.reaped(1, now);
    assert_eq!(actions(&mut scheduler, now), [start("p", 3)]);
}

#[test]
fn a_spare_is_replaced_after_a_moment_and_the_last_one_at_once() {
    let (mut scheduler, p, now) = with_one_profile(2, 8);
    assert_eq!(actions(&mut scheduler, now), [start("p", 1), start("p", 2)]);
    scheduler.started(1, 1);
    scheduler.started(2, 2);
    scheduler.wait(p.clone(), "a");
    assert_eq!(actions(&mut scheduler, now), [Action::Give("a", 1)]);
    let later = scheduler.deadline().unwrap();
    assert_eq!(actions(&mut scheduler, later), [start("p", 3)]);
    assert_eq!(scheduler.deadline(), None);
    scheduler.wait(p, "b");
    assert_eq!(actions(&mut scheduler, later), [Action::Give("b", 2), start("p", 4)]);
}

#[test]
fn a_child_started_for_a_waiter_who_left_is_not_kept() {
    let (mut scheduler, p, now) = with_one_profile(0, 2);
    scheduler.wait(p, "a");
    assert_eq!(actions(&mut scheduler, now), [start("p", 1)]);
    scheduler.forget_waiters(|_| true);
    scheduler.started(1, 1);
    assert_eq!((actions(&mut scheduler, now), scheduler.leaving), (vec![], vec![1]));
}

#[test]
fn another_profiles_spare_makes_room_for_a_waiter() {
    let (mut scheduler, now) = (TestScheduler::new(), Instant::now());
    let [_, q] = configure(&mut scheduler, ["p", "q"], 1, 1);
    assert_eq!(actions(&mut scheduler, now), [start("p", 1)]);
    scheduler.started(1, 1);
    scheduler.wait(q, "a");
    assert_eq!(actions(&mut scheduler, now), []);
    assert_eq!(scheduler.leaving, [1]);
    scheduler.reaped(1, now);
    assert_eq!(actions(&mut scheduler, now), [start("q", 2)]);
}

#[test]
fn failures_double_the_wait_up_to_a_cap_and_refuse_waiters_meanwhile() {
    let (mut scheduler, p, mut now) = with_one_profile(1, 8);
    let mut waits = Vec::new();
    for number in 1..=9 {
        assert_eq!(actions(&mut scheduler, now), [start("p", number)]);
        scheduler.wait(p.clone(), "early");
        scheduler.failed(number, now);
        scheduler.reaped(number, now);
        assert_eq!(actions(&mut scheduler, now), [Action::Refuse("early")]);
        let wait = scheduler.deadline().unwrap() - now;
        if wait > LONGEST_AWAITED_BACKOFF {
            scheduler.wait(p.clone(), "late");
            assert_eq!(actions(&mut scheduler, now), [Action::Refuse("late")]);
        }
        waits.push(wait.as_millis());
        now += wait;
    }
    assert_eq!(waits, [100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000]);
}

#[test]
fn a_reload_replaces_spares_and_starting_children_and_stays_ready() {
    let (mut scheduler, _, now) = with_one_profile(2, 8);
    actions(&mut scheduler, now);
    assert!(!is_ready(&scheduler));
    scheduler.started(1, 1);
    configure(&mut scheduler, ["renamed"], 1, 8);
    let expected = [Action::CancelStart { number: 2 }, start("renamed", 3)];
    assert_eq!(actions(&mut scheduler, now), expected);
    scheduler.failed(2, now);
    assert!(is_ready(&scheduler) && scheduler.leaving == [1, 2]);
    scheduler.failed(3, now);
    assert!(!is_ready(&scheduler));
}

#[test]
fn a_reload_retries_a_failing_profile_at_once_and_is_ready_only_when_that_works() {
    let (mut scheduler, p, now) = with_one_profile(0, 8);
    scheduler.wait(p, "a");
    actions(&mut scheduler, now);
    scheduler.failed(1, now);
    assert_eq!(actions(&mut scheduler, now), [Action::Refuse("a")]);
    configure(&mut scheduler, ["p"], 0, 8);
    assert_eq!((actions(&mut scheduler, now), is_ready(&scheduler)), (vec![start("p", 2)], false));
    scheduler.started(2, 2);
    assert!(is_ready(&scheduler));
}

const MAX: usize = 4;

/// Plays the manager, the children and the clients. A waiter is the version that it asked for.
struct World {
    scheduler: Scheduler<&'static str, u64, Profile>,
    now: Instant,
    versions: Vec<Profile>,
    made_for: BTreeMap<u64, Profile>,
    starting: Vec<u64>,
    leased: Vec<u64>,
    waiting: usize,
}

impl World {
    fn step(&mut self, kind: u8, choice: usize) {
        let pick = |list: &[u64]| list.get(choice % list.len().max(1)).copied();
        match kind {
            0 => self.versions.extend(configure(&mut self.scheduler, ["p", "q"], 1, MAX)),
            1 if self.waiting + self.leased.len() < MAX => {
                // One of the two current versions, or of the two that they replaced.
                let version = self.versions.iter().rev().cycle().nth(choice % 4).unwrap();
                self.scheduler.wait(version.clone(), version.clone());
                self.waiting += 1;
            }
            2 => {
                if let Some(number) = pick(&self.starting) {
                    self.starting.retain(|it| *it != number);
                    self.scheduler.started(number, number);
                }
            }
            3 | 4 => {
                let list = if kind == 3 { &self.leased } else { &self.scheduler.leaving };
                if let Some(number) = pick(list).filter(|it| !self.starting.contains(it)) {
                    self.leased.retain(|it| *it != number);
                    self.made_for.remove(&number);
                    self.scheduler.reaped(number, self.now);
                }
            }
            _ => self.now += REFILL_DELAY,
        }
        while let Some(action) = self.scheduler.next_action(self.now) {
            match action {
                Action::Start { profile, number } => {
                    self.made_for.insert(number, profile);
                    self.starting.push(number);
                }
                Action::CancelStart { number } => assert!(self.starting.contains(&number)),
                Action::Give(wanted, number) => {
                    assert!(Arc::ptr_eq(&wanted, &self.made_for[&number]));
                    self.leased.push(number);
                    self.waiting -= 1;
                }
                Action::Refuse(_) => panic!("a waiter was refused, though no child has failed"),
            }
        }
        assert!(self.made_for.len() <= MAX);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn through_any_reloads_each_waiter_gets_a_child_of_its_own_version(
        steps in prop::collection::vec((0..6_u8, 0..12_usize), 0..120),
    ) {
        let mut world = World {
            scheduler: Scheduler::new(),
            now: Instant::now(),
            versions: Vec::new(),
            made_for: BTreeMap::new(),
            starting: Vec::new(),
            leased: Vec::new(),
            waiting: 0,
        };
        world.step(0, 0);
        steps.into_iter().for_each(|(kind, choice)| world.step(kind, choice));
        // Leases that never end must not keep a waiter from being served.
        [2, 4, 5].repeat(8 * MAX).into_iter().for_each(|kind| world.step(kind, 0));
        prop_assert_eq!(world.waiting, 0);
        [2, 3, 4, 5].repeat(8 * MAX).into_iter().for_each(|kind| world.step(kind, 0));
        prop_assert_eq!((world.made_for.len(), world.scheduler.queues.len()), (2, 2));
    }
}

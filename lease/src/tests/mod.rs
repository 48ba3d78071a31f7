//! The lease's rules, under seeded sequences of frames, cuts, resumes, exits and timeouts.
//!
//! Each party in the simulation asserts what it must never be sent, as the moves are played. At the
//! end the world asserts that no request, call or turn was left open.

mod child;
mod client;
mod moves;
mod runs;
mod shared;
mod world;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use self::child::Question;
use self::moves::{Ending, Move, any_move};
use self::world::World;
use crate::policy::ClientKind;

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_rules_hold_however_a_lease_goes_and_ends(
        client in prop_oneof![
            6 => Just(ClientKind::Rpc),
            3 => Just(ClientKind::Run { is_queued: false }),
            1 => Just(ClientKind::ClosingRun),
        ],
        has_tool_timeout in any::<bool>(),
        moves in prop::collection::vec(any_move(), 0..200),
        ending in prop::sample::select(&[
            Ending::Quiet,
            Ending::Drain,
            Ending::Silence,
            Ending::ChildExits,
            Ending::ClientLeaves,
            Ending::Shutdown,
        ][..]),
    ) {
        let mut world = World::with(client, has_tool_timeout);
        moves.into_iter().for_each(|step| world.play(step));
        world.end(ending);
    }
}

/// A world in which a turn has just begun, and the child reads nothing more.
fn in_a_turn(has_tool_timeout: bool) -> World {
    let mut world = World::new(has_tool_timeout);
    world.play(Move::StartTurn { id: 1, valid: true });
    world.run_dry();
    world
}

#[test]
fn each_timeout_comes_at_its_own_second() {
    let idle = World::new(true);
    assert_eq!(idle.timeline(), ["90: IdleTimeout", "90: the lease was idle for too long"]);

    let mut starting = World::new(true);
    starting.play(Move::StartTurn { id: 1, valid: true });
    starting.play(Move::ChildReads);
    assert_eq!(starting.timeline(), ["70: the runtime did not answer turn/start"]);

    let mut deaf = World::new(true);
    deaf.play(Move::Initialize { id: 1 });
    assert_eq!(deaf.timeline(), ["70: the runtime stopped reading its input"]);

    let expected = ["60: TurnTimeout", "110: the runtime ignored an interrupt"];
    assert_eq!(in_a_turn(true).timeline(), expected);

    let mut cut = in_a_turn(true);
    cut.play(Move::MakeResumable);
    cut.play(Move::Cut);
    let expected = ["60: TurnTimeout", "80: no client came back within resume.grace"];
    assert_eq!(cut.timeline(), expected);
}

#[test]
fn a_refused_interrupt_of_the_clients_does_not_save_a_turn_that_ignores_its_timeout() {
    let mut world = in_a_turn(true);
    world.child.ignores_interrupts = true;
    for step in [Move::Wait { seconds: 60 }, Move::Interrupt { id: 2 }] {
        world.play(step);
        world.run_dry();
    }
    assert_eq!(world.timeline(), ["60: TurnTimeout", "110: the runtime ignored an interrupt"]);
}

#[test]
fn an_unanswered_call_fails_alone_only_where_it_has_a_timeout_of_its_own() {
    for (has_tool_timeout, question, first) in [
        (true, Question::ClientTool, &["20: ToolTimeout", "20: cancelled", "60: TurnTimeout"][..]),
        (false, Question::RemoteTool, &["10: cancelled", "60: TurnTimeout"]),
        (false, Question::ClientTool, &["30: AnswerTimeout"]),
        (true, Question::Prompt, &["30: AnswerTimeout"]),
    ] {
        let mut world = in_a_turn(has_tool_timeout);
        world.play(Move::ChildAsks(question));
        world.run_dry();
        assert_eq!(world.timeline()[..first.len()], *first, "{question:?}");
    }
}

#[test]
fn a_turn_that_is_sent_without_waiting_starts_once_the_slot_is_free() {
    let mut after_refusal = World::new(true);
    after_refusal.play(Move::StartTurn { id: 1, valid: false });
    let mut after_interrupt = in_a_turn(true);
    after_interrupt.play(Move::Interrupt { id: 1 });
    for (mut world, turns) in [(after_refusal, 1), (after_interrupt, 2)] {
        world.play(Move::StartTurn { id: 2, valid: true });
        world.run_dry();
        assert_eq!(world.child.turns, turns);
    }
}

#[test]
fn the_client_is_told_of_its_own_calls_when_the_child_exits() {
    let mut world = in_a_turn(true);
    for question in [Question::ClientTool, Question::RemoteTool, Question::Prompt] {
        world.play(Move::ChildAsks(question));
    }
    world.run_dry();
    assert_eq!(Vec::from_iter(world.end(Ending::ChildExits).cancelled), ["tool-0"]);
}

#[test]
fn the_manifest_names_nothing_that_does_io() {
    let manifest = include_str!("../../Cargo.toml");
    let listed = manifest.lines().skip_while(|line| *line != "[dependencies]").skip(1);
    let names = listed.map_while(|line| Some(line.split_once(['.', ' '])?.0));
    let pure = "jangate-config jangate-protocol bytes memchr serde serde_json simdutf8 smallvec";
    assert_eq!(names.collect::<Vec<_>>().join(" "), pure);
}

//! The lease's rules, under random interleavings of a client, a child and the clock.

mod runtime;
mod world;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use self::world::{Ending, Move, World};

fn any_move() -> impl Strategy<Value = Move> {
    // Few ids, so that they collide.
    let (id, question) = (0..6_u64, 1..5_u32);
    prop_oneof![
        3 => (id.clone(), any::<bool>()).prop_map(|(id, valid)| Move::StartTurn { id, valid }),
        1 => id.clone().prop_map(|id| Move::Interrupt { id }),
        1 => id.clone().prop_map(|id| Move::Initialize { id }),
        1 => id.clone().prop_map(|id| Move::StartSession { id }),
        4 => (id, question, any::<bool>(), any::<bool>())
            .prop_map(|(id, back, tool, valid)| Move::Answer { id, back, tool, valid }),
        1 => any::<bool>().prop_map(|works| Move::PrepareProject { works }),
        8 => Just(Move::ChildReads),
        8 => Just(Move::GatewayReads),
        4 => (any::<bool>(), any::<bool>()).prop_map(|(tool, nested)| Move::ChildAsks { tool, nested }),
        2 => Just(Move::ChildStreams),
        1 => Just(Move::Reload),
        1 => Just(Move::ChildCompletes),
        1 => (1..40_u64).prop_map(|seconds| Move::Wait { seconds }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// `World` asserts the rules as it goes, and at the end that nothing was left open.
    #[test]
    fn the_rules_hold_however_a_lease_goes_and_ends(
        moves in prop::collection::vec(any_move(), 0..150),
        ending in prop::sample::select(&[
            Ending::Quiet, Ending::ChildDies, Ending::ClientLeaves, Ending::Shutdown,
        ][..]),
    ) {
        let mut world = World::new();
        moves.into_iter().for_each(|step| world.play(step));
        world.end(ending);
    }
}

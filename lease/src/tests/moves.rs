//! What the parties of the simulation can do.

use proptest::prelude::*;

use super::child::{OPEN_WHEN_CONTINUED, Question};

#[derive(Debug, Clone, Copy)]
pub(super) enum Move {
    StartTurn {
        id: u64,
        valid: bool,
    },
    /// The turn has these requests open. Only a run may ask for it.
    ContinueTurn {
        id: u64,
        open: [bool; OPEN_WHEN_CONTINUED.len()],
    },
    StoreCheckpoint {
        id: u64,
    },
    Interrupt {
        id: u64,
    },
    Initialize {
        id: u64,
    },
    StartSession {
        id: u64,
        thread: bool,
    },
    /// A request over HTTP, whose answer does not go into the stream.
    Post {
        id: u64,
    },
    /// Answers the question that the child asked `back` questions ago, whoever's it is.
    Answer {
        id: u64,
        back: usize,
        valid: bool,
    },
    PrepareProject {
        works: bool,
    },
    ChildReads,
    GatewayReads,
    ClientReads,
    ChildAsks(Question),
    /// Sends the next request that a continued turn began with, even if it has just been answered.
    ChildAsksAgain,
    ChildSteps,
    ChildCheckpoints,
    ChildStreams,
    ChildCancels,
    ChildCompletes,
    HostAnswers {
        valid: bool,
    },
    HostRegisters,
    MakeResumable,
    Ack,
    /// The connection is lost, with the frames that were on their way.
    Cut,
    /// With `repeat`, the client then sends its unanswered requests again.
    Resume {
        repeat: bool,
    },
    /// A new page, which knows only the lease's id, takes over.
    Reload,
    ToggleRateLimit,
    Wait {
        seconds: u64,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Ending {
    /// The child finishes all that it has, and the lease stays open.
    Quiet,
    Drain,
    /// Nothing more happens, but time passes.
    Silence,
    ChildExits,
    ClientLeaves,
    Shutdown,
}

pub(super) fn any_move() -> impl Strategy<Value = Move> {
    // Few ids, so that they collide.
    let id = || 0..6_u64;
    let usually = || prop::bool::weighted(0.8);
    let question = prop::sample::select(
        &[
            Question::ClientTool,
            Question::RemoteTool,
            Question::Prompt,
            Question::SubagentPrompt,
            Question::TrustedPrompt,
        ][..],
    );
    prop_oneof![
        6 => (id(), usually()).prop_map(|(id, valid)| Move::StartTurn { id, valid }),
        3 => (id(), any::<[bool; OPEN_WHEN_CONTINUED.len()]>())
            .prop_map(|(id, open)| Move::ContinueTurn { id, open }),
        2 => id().prop_map(|id| Move::StoreCheckpoint { id }),
        1 => id().prop_map(|id| Move::Interrupt { id }),
        1 => id().prop_map(|id| Move::Initialize { id }),
        2 => (id(), any::<bool>()).prop_map(|(id, thread)| Move::StartSession { id, thread }),
        1 => id().prop_map(|id| Move::Post { id }),
        8 => (id(), 0..6_usize, any::<bool>())
            .prop_map(|(id, back, valid)| Move::Answer { id, back, valid }),
        3 => usually().prop_map(|works| Move::PrepareProject { works }),
        16 => Just(Move::ChildReads),
        20 => Just(Move::GatewayReads),
        10 => Just(Move::ClientReads),
        10 => question.prop_map(Move::ChildAsks),
        8 => Just(Move::ChildAsksAgain),
        1 => Just(Move::ChildSteps),
        2 => Just(Move::ChildCheckpoints),
        4 => Just(Move::ChildStreams),
        1 => Just(Move::ChildCancels),
        2 => Just(Move::ChildCompletes),
        3 => usually().prop_map(|valid| Move::HostAnswers { valid }),
        1 => Just(Move::HostRegisters),
        2 => Just(Move::MakeResumable),
        1 => Just(Move::Ack),
        1 => Just(Move::Cut),
        2 => any::<bool>().prop_map(|repeat| Move::Resume { repeat }),
        1 => Just(Move::Reload),
        1 => Just(Move::ToggleRateLimit),
        2 => (1..30_u64).prop_map(|seconds| Move::Wait { seconds }),
    ]
}

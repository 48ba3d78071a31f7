//! The presets' real agents, in the gateway's sandbox, against the scripted provider.
//! `tests/agents/run` installs them and runs these.

mod failures;
mod isolation;
mod stage;
mod threads;
mod tools;

use self::stage::Agent;

macro_rules! tests_of {
    ($name:ident, $agent:expr) => {
        tests_of!($name, $agent;
            tools::an_approved_command_runs_and_nothing_else_is_asked_for,
            tools::a_command_runs_on_each_api_of_the_preset,
            tools::a_denied_edit_changes_nothing_and_an_approved_one_does,
            tools::a_client_tool_is_called_and_can_be_replaced,
            tools::the_project_can_be_searched,
            threads::a_cancel_ends_the_request_and_the_session_goes_on,
            threads::the_agents_own_session_outlives_a_restart,
            threads::the_next_lease_has_the_warm_agent,
            isolation::two_users_at_once_see_nothing_of_each_other,
            isolation::no_key_is_where_the_agent_can_read,
            failures::a_providers_refusal_is_the_turns_error,
            failures::a_spent_budget_stops_the_turn_and_says_so
        );
    };
    ($name:ident, $agent:expr; $($file:ident::$test:ident),*) => {
        mod $name {
            use super::*;
            $(
                #[tokio::test]
                #[ignore = "needs JANGATE_TEST_AGENTS; see tests/agents/run"]
                async fn $test() {
                    $file::$test($agent).await;
                }
            )*
        }
    };
}

tests_of!(codex, Agent::Codex);
tests_of!(opencode, Agent::Opencode);
tests_of!(qwen, Agent::Qwen);

//! What an operator is told about a profile with an agent.

use crate::sandbox::choosing::assert_refuses;
use crate::sandbox::stage::ProfileKeys;
use crate::support::*;

#[tokio::test]
async fn a_missing_program_gets_the_command_that_installs_it() {
    let provider = Provider::start().await;
    for (agent, package) in [
        ("opencode", "opencode-ai"),
        ("qwen", "@qwen-code/qwen-code"),
        ("codex", "@agentclientprotocol/codex-acp"),
    ] {
        let setup =
            Setup::new().provider(&provider).env("PATH", "/nowhere").args(&["--agent", agent]);
        let log = Gateway::start(setup).await.err().expect("the gateway started");
        assert_has(log, &format!("install it with `npm install -g {package}"));
    }
}

#[tokio::test]
async fn a_key_that_would_not_be_obeyed_is_refused_by_name() {
    let provider = Provider::start().await;
    let custom = "protocol = 'acp'\ncommand = ['/bin/cat']";
    for (keys, more, parts) in [
        ("agent = 'other'", "", ["default.agent", "only codex, opencode, qwen"]),
        ("protocol = 'acp'", "", ["default.command", "missing"]),
        ("env = {A = 'b'}", "", ["default.env", "only an ACP agent"]),
        (custom, "system_prompt = 'Be brief'", ["default.system_prompt", "does not take this"]),
        (custom, "deny = ['shell']", ["default.deny", "only the embedded runtime"]),
        (custom, "sandbox = 'landlock'", ["default.sandbox", "bubblewrap"]),
        (custom, "config_files = {'../a' = ''}", ["default.config_files", "without `..`"]),
    ] {
        let setup =
            Setup::new().provider(&provider).config(&format!("[profiles.default]\n{keys}\n{more}"));
        assert_refuses(setup, &parts).await;
    }
    let codex = || Setup::new().profile("agent", "codex");
    assert_refuses(codex(), &["default.model", "needs a provider's model"]).await;
    let anthropic = codex().provider(&provider).config("api_type = 'anthropic'");
    assert_refuses(anthropic, &["`p/m` is on the API anthropic", "openai-responses"]).await;
}

#[tokio::test]
async fn an_agent_never_runs_without_the_sandbox_unless_it_is_told_to() {
    let setup = Setup::new()
        .env("PATH", "/nowhere")
        .config("[profiles.default]\nprotocol = 'acp'\ncommand = ['/bin/cat']");
    assert_refuses(setup, &["bubblewrap does not work here", "sandbox = \"none\""]).await;
}

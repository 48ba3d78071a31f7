//! A session of the embedded agent: its options, and the start of each turn.

use std::num::NonZeroU32;
use std::sync::{Arc, MutexGuard, PoisonError};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jangate_config::{DEMO_MODEL, Providers, RuntimeConfig};
use jangate_protocol::content::Content;
use jangate_protocol::event::Event;
use jangate_protocol::rpc::{SessionStartParams, ToolView};
use jangate_protocol::settings::SessionSettings;
use jangate_protocol::tools::ToolSpec;
use serde_json::Value;

use super::memory::Memory;
use super::models::Models;
use super::worker::EmbeddedWorker;
use super::{Embedded, MAX_MODEL_BYTES, OptionsError, subagents};
use crate::agent::{AgentError, AgentSession, StartedTurn, TurnInput};
use crate::checkpoint::CheckpointError;
use crate::driver::{self, SharedTurn};
use crate::history::{Entry, History};
use crate::provider::{Model, ProviderError};
use crate::store::Snapshots;
use crate::tools::{ApprovalPolicy, Project, Toolbox, client_tools};
use crate::turn::{AgentId, IssuedIds, Rules, RunRules, Turn};

const DEFAULT_SYSTEM_PROMPT: &str =
    "You are a helpful assistant. When you have tools, use them where they help you to answer.";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PromptSource {
    /// Ours. The date is added to it.
    Default,
    /// The operator's. Subagents get it too.
    Profile,
    /// The client's. It is sent exactly as it was given.
    Client,
}

/// Cheap to clone. The fields that the crate can see are those that `agent run`'s flags set.
#[derive(Clone)]
pub(crate) struct EmbeddedSession {
    pub(super) agent: Embedded,
    pub(crate) model: String,
    /// The providers as they were when the model was chosen.
    pub(crate) providers: Arc<Providers>,
    client_settings: SessionSettings,
    pub(super) system_prompt: Arc<str>,
    pub(super) prompt_source: PromptSource,
    pub(super) tools: Arc<Toolbox>,
    has_subagents: bool,
    pub(crate) approvals: ApprovalPolicy,
    /// As in [`Rules`].
    pub(crate) max_own_steps: u32,
    /// As in [`Rules`].
    pub(crate) saves_late_steers: bool,
}

impl EmbeddedSession {
    /// Refusals come in the order that the protocol gives. `sandbox` overrides the config's.
    pub(crate) fn start(
        agent: &Embedded,
        params: SessionStartParams,
        sandbox: Option<bool>,
    ) -> Result<Self, AgentError> {
        let cwd = params.cwd.ok_or(OptionsError::NoCwd)?;
        if !std::path::Path::new(&cwd).is_dir() {
            return Err(OptionsError::CwdIsNoDirectory(cwd).into());
        }
        let system_prompt = params.system_prompt.as_deref().unwrap_or(DEFAULT_SYSTEM_PROMPT);
        if system_prompt.trim().is_empty() {
            return Err(OptionsError::BlankSystemPrompt.into());
        }
        let client_tools = client_tools(params.tools)?;
        let RuntimeConfig { providers, agent: settings } = agent.load_config()?;
        let model = match &params.model {
            Some(model) => model_name(model)?,
            None => providers.default_model().unwrap_or(DEMO_MODEL).to_owned(),
        };
        let has_builtins = params.builtins.unwrap_or(true);
        let is_confined = has_builtins && sandbox.or(settings.sandbox).unwrap_or(false);
        let project = Project::new(&cwd, &settings, is_confined, agent.0.home.as_deref())
            .map_err(OptionsError::Project)?;
        let prompt_source = match params.system_prompt {
            None => PromptSource::Default,
            Some(_) if settings.has_fixed_prompt => PromptSource::Profile,
            Some(_) => PromptSource::Client,
        };
        let tools = Toolbox::new(client_tools, has_builtins, project, settings, &agent.0.tools);
        Ok(Self {
            agent: agent.clone(),
            model,
            providers: Arc::new(providers),
            client_settings: params.settings.unwrap_or_default(),
            system_prompt: system_prompt.into(),
            prompt_source,
            tools: Arc::new(tools),
            has_subagents: params.subagents.unwrap_or(has_builtins),
            approvals: ApprovalPolicy {
                permissions: params.permissions,
                is_cautious: true,
                builtins_always_ask: false,
            },
            max_own_steps: 0,
            saves_late_steers: true,
        })
    }

    /// The main agent's tools. Without a `turn`, they can only be listed.
    fn main_tools(&self, turn: Option<&SharedTurn>) -> Toolbox {
        let turn_tools = if self.has_subagents { subagents::tools(turn) } else { Vec::new() };
        self.tools.with_turn_tools(turn_tools)
    }

    /// A model cannot know the date. It is recorded on `question`, and the system prompt keeps the
    /// thread's first. A prompt that somebody else wrote is left as it is.
    fn dated_prompt(&self, history: &mut History, question: Option<&mut Entry>) -> String {
        if self.prompt_source != PromptSource::Default {
            history.forget_dates();
            return self.system_prompt.to_string();
        }
        let now = jiff::ZonedDateTime::now();
        let today = now.strftime("%A, %Y-%m-%d. The time zone is %Q (UTC%:z)").to_string();
        let first = history.first_date().unwrap_or(&today);
        let prompt = format!("{}\n\nToday is {first}.", self.system_prompt);
        if let Some(background) = question.and_then(Entry::background_mut) {
            background.date = Some(today);
        }
        prompt
    }

    fn ids(&self) -> MutexGuard<'_, IssuedIds> {
        self.agent.0.ids.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AgentSession for EmbeddedSession {
    fn model(&self) -> &str {
        &self.model
    }

    fn set_model(&mut self, model: &str) -> Result<(), AgentError> {
        let model = model_name(model)?;
        let providers = self.agent.load_config()?.providers;
        Model::find(&providers, &model).map_err(OptionsError::UnknownModel)?;
        (self.model, self.providers) = (model, Arc::new(providers));
        Ok(())
    }

    fn project(&self) -> String {
        self.tools.project.name()
    }

    fn connect(&self) -> BoxFuture<'_, ()> {
        self.tools.connect().map(drop).boxed()
    }

    /// Names every tool, but has the schemas of the client's alone.
    fn tools(&self) -> ToolView {
        let specs = self.main_tools(None).specs().into_iter();
        let tools = specs.map(|ToolSpec::Function { function }| function.name).collect();
        ToolView { tools, tool_specs: self.tools.client_specs() }
    }

    fn client_tool_count(&self) -> usize {
        self.tools.client_tool_count()
    }

    fn set_client_tools(&mut self, declarations: Vec<Value>) -> Result<(), AgentError> {
        self.tools = Arc::new(self.tools.with_client_tools(client_tools(declarations)?));
        Ok(())
    }

    fn fork(&self) -> Box<dyn AgentSession> {
        Box::new(self.clone())
    }

    fn start_turn(&self, mut input: TurnInput, mut question: Entry) -> StartedTurn {
        let model = Model::find(&self.providers, &self.model);
        let mut history = std::mem::take(&mut input.history);
        let asked = question.question().map(Content::text).unwrap_or_default();
        let start = history.len();
        let system_prompt = self.dated_prompt(&mut history, Some(&mut question));
        let turn = Turn::start(self.rules(&model, &input), history, question, *self.ids());
        self.launch(input, Launch { turn, model, system_prompt, start, asked: Some(asked) })
    }

    fn continue_turn(
        &self,
        mut input: TurnInput,
        state: &str,
    ) -> Result<(StartedTurn, Vec<Event>), CheckpointError> {
        let model = Model::find(&self.providers, &self.model);
        let state = serde_json::from_str(state).map_err(CheckpointError::damaged)?;
        let history = std::mem::take(&mut input.history);
        let start = history.len();
        let mut turn = Turn::resume(self.rules(&model, &input), state, history)?;
        turn.state.ids = turn.state.ids.and(*self.ids());
        let system_prompt = self.dated_prompt(&mut turn.transcript(AgentId::Main).history, None);
        let pending = turn.open_requests();
        Ok((self.launch(input, Launch { turn, model, system_prompt, start, asked: None }), pending))
    }
}

/// A new or continued turn, with what differs between the two.
struct Launch {
    turn: Turn,
    model: Result<Model, ProviderError>,
    system_prompt: String,
    /// The position of the turn's question.
    start: usize,
    /// The text to recall project memory for.
    asked: Option<String>,
}

impl EmbeddedSession {
    fn rules(&self, model: &Result<Model, ProviderError>, input: &TurnInput) -> Rules {
        let limits = NonZeroU32::new(self.tools.settings.max_steps).into_iter();
        let run = input.run.as_ref();
        Rules {
            model: model.as_ref().map(Model::name).unwrap_or_default(),
            max_own_steps: self.max_own_steps,
            max_total_steps: limits.chain(input.max_steps).min().map_or(0, NonZeroU32::get),
            saves_late_steers: self.saves_late_steers,
            run: run.map(|it| RunRules { id: it.id.clone(), can_continue: it.records.is_some() }),
        }
    }

    fn launch(&self, input: TurnInput, launch: Launch) -> StartedTurn {
        let TurnInput { thread_id, threads, run, events, .. } = input;
        let Launch { mut turn, model, system_prompt, start, asked } = launch;
        let saved_id = threads.as_ref().map(|_| thread_id.clone());
        let snapshots = self.agent.0.home.as_ref().map(|home| Snapshots::in_home(home, saved_id));
        let (memory, records) = (Memory::of(self, threads, start), run.and_then(|it| it.records));
        // Since the last turn, an exchange may have been deleted, or memory turned off.
        turn.transcript(AgentId::Main).history.recalled_mut().for_each(|it| it.text = None);
        // A continued turn keeps its settings, unless its new session has some.
        if !self.client_settings.is_empty() {
            turn.state.settings = self.client_settings;
        }
        let model = match model {
            Ok(model) => model,
            Err(error) => {
                turn.end_with(error.into());
                let turn = SharedTurn::new(turn);
                return (
                    Box::new(turn.clone()),
                    driver::report_ended(turn, events, records).boxed(),
                );
            }
        };
        let models = Models::new(model, &self.providers, turn.state.settings);
        // A continued turn may have been using a fallback that the config no longer has.
        if models.place_of(&turn.model_of(AgentId::Main)).is_none() {
            turn.use_fallback(AgentId::Main, None);
        }
        let turn = SharedTurn::new(turn);
        let mut worker = EmbeddedWorker {
            session: self.clone(),
            thread_id,
            snapshots,
            models: Arc::new(models),
            system_prompt,
            tools: self.main_tools(Some(&turn)),
            events,
            turn: turn.clone(),
        };
        let (session, control) = (self.clone(), Box::new(turn.clone()));
        let run = async move {
            tokio::select! {
                biased;
                () = turn.interrupted() => {}
                () = prepare(&mut worker, memory.as_ref(), asked) => {}
            }
            let mut report = driver::run(turn.clone(), worker, records).await;
            *session.ids() = turn.with(|turn| turn.state.ids);
            if let Some(memory) = memory.filter(|_| report.outcome.is_answered()) {
                memory.remember(&mut report.history);
            }
            report
        };
        (control, run.boxed())
    }
}

/// Recalls project memory and connects to MCP servers. A failure of either is only a notice.
async fn prepare(worker: &mut EmbeddedWorker, memory: Option<&Memory>, question: Option<String>) {
    let mut notices = Vec::new();
    if let Some(memory) = memory.filter(|_| worker.session.prompt_source != PromptSource::Client)
        && let Err(error) = memory.recall(&worker.turn, &worker.thread_id, question).await
    {
        notices.push(format!("project memory cannot be read: {error}"));
    }
    notices.extend(worker.tools.connect().await.iter().map(ToString::to_string));
    // A server that joined between two steps would change the start of the request. It waits for the next turn.
    worker.tools.drop_absent_servers();
    Arc::make_mut(&mut worker.session.tools).drop_absent_servers();
    notices.extend(worker.tools_in_use(AgentId::Main).notice_of_left_out());
    for text in notices {
        worker.events.emit(Event::Notice { text }).await;
    }
}

fn model_name(model: &str) -> Result<String, OptionsError> {
    match model.trim() {
        "" => Err(OptionsError::BlankModel),
        model if model.len() > MAX_MODEL_BYTES => Err(OptionsError::LongModel),
        model => Ok(model.to_owned()),
    }
}

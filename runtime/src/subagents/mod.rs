//! Subagents: more runs of the same turn loop, in the background of a turn.

mod definitions;
mod member;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jangate_protocol::content::Content;
use jangate_protocol::event::{Event, PlannedRun};
use jangate_protocol::tools::ToolSpec;
use serde::Deserialize;
use serde_json::Value;
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::definitions::{DISPATCH, KINDS, LIST, MESSAGE};
pub(crate) use self::definitions::{is_tool, specs};
use self::member::{Member, Places};
use crate::history::Entry;
use crate::session::{Options, PromptSource};
use crate::steering::{NotTaken, Steering};
use crate::tools::validate;
use crate::turn::Turn;

const MAX_PER_TURN: usize = 100;

#[derive(Deserialize)]
struct Job {
    agent: String,
    task: String,
    #[serde(default)]
    phase: u32,
    allowed_tools: Option<Vec<String>>,
}

struct Dispatched {
    kind: String,
    name: String,
    steering: Steering,
    stop: CancellationToken,
}

/// One turn's subagents.
pub(crate) struct Crew<'a> {
    parent: &'a Turn,
    dispatched: Vec<Dispatched>,
    running: JoinSet<Entry>,
    notes: Vec<Entry>,
    dismissed: CancellationToken,
    places: Arc<Places>,
}

impl<'a> Crew<'a> {
    pub(crate) fn new(parent: &'a Turn) -> Self {
        Self {
            parent,
            dispatched: Vec::new(),
            running: JoinSet::new(),
            notes: Vec::new(),
            dismissed: CancellationToken::new(),
            places: Arc::default(),
        }
    }

    /// Runs one of the four tools.
    pub(crate) async fn call(&mut self, tool: &str, args: &Value) -> Result<String, String> {
        for ToolSpec::Function { function } in specs() {
            if function.name == tool {
                validate::check(&function.parameters, args).map_err(|error| error.to_string())?;
            }
        }
        let text = |key: &str| args[key].as_str().unwrap_or_default().to_owned();
        match tool {
            DISPATCH => {
                self.dispatch(Vec::deserialize(&args["subagents"]).map_err(|it| it.to_string())?)
                    .await
            }
            LIST => Ok(KINDS.map(|(name, brief)| format!("{name}: {brief}")).join("\n")),
            MESSAGE => {
                let offered =
                    self.working(&text("name"))?.steering.offer(Content::Text(text("message")));
                offered.map_err(|why| match why {
                    NotTaken::Full => "too many messages already wait for that subagent",
                    NotTaken::TurnHasEnded => "that subagent has just finished",
                })?;
                let sent = Event::AgentMessage {
                    from: "main".into(),
                    to: text("name"),
                    text: text("message"),
                };
                self.parent.events.emit(sent).await;
                Ok("Sent.".into())
            }
            _ => self.working(&text("name")).map(|it| it.stop.cancel()).map(|()| "Stopped.".into()),
        }
    }

    fn working(&self, name: &str) -> Result<&Dispatched, String> {
        let found = self.dispatched.iter().find(|it| it.name == name && !it.stop.is_cancelled());
        found.ok_or_else(|| format!("no subagent named `{name}` is working"))
    }

    async fn dispatch(&mut self, jobs: Vec<Job>) -> Result<String, String> {
        if self.dispatched.len() + jobs.len() > MAX_PER_TURN {
            return Err(format!("a turn can have at most {MAX_PER_TURN} subagents"));
        }
        let phases: BTreeMap<u32, TaskTracker> =
            jobs.iter().map(|job| (job.phase, TaskTracker::new())).collect();
        let (mut names, mut pending) = (Vec::new(), Vec::new());
        for job in jobs {
            let phase = job.phase;
            let member = self
                .enlist(job, phases.range(..phase).map(|(_, earlier)| earlier.clone()).collect());
            if !member.earlier_phases.is_empty() {
                pending.push(PlannedRun { name: member.name.clone(), phase });
            }
            names.push(member.name.clone());
            self.running.spawn(phases[&phase].track_future(member.run()));
        }
        phases.values().for_each(|phase| _ = phase.close());
        if !pending.is_empty() {
            self.parent.events.emit(Event::SubagentPlan { pending }).await;
        }
        Ok(format!("Dispatched: {}. Their answers will come as notes.", names.join(", ")))
    }

    fn enlist(&mut self, job: Job, earlier_phases: Vec<TaskTracker>) -> Member {
        static RUNS: AtomicU64 = AtomicU64::new(0);
        let name = match self.dispatched.iter().filter(|it| it.kind == job.agent).count() {
            0 => job.agent.clone(),
            earlier => format!("{}-{}", job.agent, earlier + 1),
        };
        let run_id = format!("sub-{name}-{}", RUNS.fetch_add(1, Ordering::Relaxed) + 1);
        let brief =
            KINDS.iter().find(|(kind, _)| *kind == job.agent).map_or("", |(_, brief)| brief);
        let Turn { session_id, options, host, events, requests, .. } = self.parent;
        let inherited =
            (options.prompt_source == PromptSource::Profile).then_some(&*options.system_prompt);
        let tools = match job.agent.as_str() {
            "explore" => Arc::new(options.tools.read_only()),
            _ => options.tools.clone(),
        };
        let options = Options {
            system_prompt: definitions::system_prompt(inherited, brief).into(),
            tools: job
                .allowed_tools
                .map_or_else(|| tools.clone(), |names| Arc::new(tools.only(names))),
            subagents: false,
            saves_late_steers: false,
            ..options.clone()
        };
        let (steering, stop) = (Steering::default(), self.dismissed.child_token());
        self.dispatched.push(Dispatched {
            kind: job.agent,
            name: name.clone(),
            steering: steering.clone(),
            stop: stop.clone(),
        });
        let turn = Turn {
            session_id: session_id.clone(),
            options,
            host: host.clone(),
            steering,
            requests: requests.clone(),
            events: events.for_subagent(&run_id, &name),
        };
        Member {
            run_id,
            name,
            task: job.task,
            turn,
            parent_events: events.clone(),
            earlier_phases,
            places: self.places.clone(),
            stop,
            dismissed: self.dismissed.clone(),
        }
    }

    fn note(&mut self, ended: Result<Entry, JoinError>) {
        self.notes
            .push(ended.unwrap_or_else(|_| Entry::note("A subagent crashed.".into(), Vec::new())));
    }

    fn collect_notes(&mut self) {
        while let Some(ended) = self.running.try_join_next() {
            self.note(ended);
        }
    }

    pub(crate) fn is_working(&mut self) -> bool {
        self.collect_notes();
        !self.running.is_empty()
    }

    pub(crate) fn has_notes(&self) -> bool {
        !self.notes.is_empty()
    }

    pub(crate) fn take_notes(&mut self) -> Vec<Entry> {
        self.collect_notes();
        std::mem::take(&mut self.notes)
    }

    /// Stops them all, lets each report its end, and returns the notes that the parent has not seen.
    pub(crate) async fn dismiss(mut self) -> Vec<Entry> {
        self.dismissed.cancel();
        self.all_ended().await;
        self.notes
    }

    /// Cancel safe.
    pub(crate) async fn all_ended(&mut self) {
        while let Some(ended) = self.running.join_next().await {
            self.note(ended);
        }
    }
}

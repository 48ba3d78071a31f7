//! `jangate runs`: starting, following and answering runs from a terminal or a script.

mod api;
mod args;
mod bodies;
mod follow;
mod plan;
mod show;
mod transcript;

use std::io::{self, Write};
use std::process::ExitCode;

use jangate_protocol::printable;
use jangate_protocol::runs::{Run, RunList, RunStatus};
use reqwest::Method;
use serde_json::{Value, json};

use self::api::Api;
pub(crate) use self::args::{GatewayFlags, PageFlags, RunsArgs};
use self::args::{ListArgs, RunsCommand, StartArgs};
use crate::output::{note, print_json};

struct Commands {
    api: Api,
    json: bool,
}

pub(crate) fn run(RunsArgs { command, json, gateway }: RunsArgs) -> anyhow::Result<ExitCode> {
    let mut commands = Commands { api: Api::new(gateway)?, json };
    match command {
        RunsCommand::Start(args) => return commands.start(*args),
        RunsCommand::List(args) => commands.list(args)?,
        RunsCommand::Show { run_id, wait } => return commands.show(&run_id, wait),
        RunsCommand::Follow { run_id, after } => return commands.follow(&run_id, after),
        RunsCommand::Answer(args) => {
            commands.change(&args.run_id, "answers", &bodies::answer(&args)?)?;
        }
        RunsCommand::Steer { run_id, input } => {
            commands.change(&run_id, "steer", &json!({"input": bodies::message(&input)?}))?;
        }
        RunsCommand::Cancel { run_id } => return commands.cancel(&run_id),
    }
    Ok(ExitCode::SUCCESS)
}

/// 1 is for a command that failed, and 2 for bad arguments.
fn exit_code(status: RunStatus) -> ExitCode {
    ExitCode::from(match status {
        RunStatus::Completed => 0,
        RunStatus::Failed => 3,
        RunStatus::Cancelled => 4,
        RunStatus::Waiting => 5,
        RunStatus::Queued | RunStatus::Running => 6,
    })
}

/// Says how to get the rest of a list.
pub(crate) fn note_next_page(cursor: Option<&str>) {
    if let Some(cursor) = cursor {
        note(&format!("there are more: add --cursor {cursor}"));
    }
}

impl Commands {
    fn start(&mut self, mut args: StartArgs) -> anyhow::Result<ExitCode> {
        let (follow, wait, key) = (args.follow, args.wait, args.idempotency_key.take());
        args.profile = args.profile.or(self.api.profile.take());
        let mut request = self.api.posting("", &bodies::start(args)?);
        if let Some(key) = key {
            request = request.header("idempotency-key", key);
        }
        let run: Run = self.api.call(request)?;
        if !follow && !wait {
            return self.print(&run, || format!("{}\n", run.run_id)).map(|()| ExitCode::SUCCESS);
        }
        note(&format!("started {}", run.run_id));
        if follow { self.follow(&run.run_id, None) } else { self.show(&run.run_id, true) }
    }

    fn list(&mut self, ListArgs { inbox, page, thread, profile }: ListArgs) -> anyhow::Result<()> {
        let status = inbox.then(|| RunStatus::Waiting.as_str().to_owned());
        let filters = [("status", status), ("threadId", thread), ("profile", profile)];
        let filters = filters.into_iter().filter_map(|(key, value)| Some((key, value?)));
        let query: Vec<_> = page.query().chain(filters).collect();
        let list: RunList = self.api.call(self.api.request(Method::GET, "", &query))?;
        self.print(&list, || if inbox { show::inbox(&list.runs) } else { show::list(&list.runs) })?;
        note_next_page(list.next_cursor.as_deref().filter(|_| !self.json));
        Ok(())
    }

    fn show(&mut self, id: &str, wait: bool) -> anyhow::Result<ExitCode> {
        let run = self.api.run(id, wait)?;
        let plan = if self.json { None } else { plan::latest(&mut self.api, &run) };
        self.print(&run, || show::describe(&run, plan.as_deref())).map(|()| exit_code(run.status))
    }

    fn follow(&mut self, id: &str, after: Option<u64>) -> anyhow::Result<ExitCode> {
        follow::follow(&mut self.api, id, after, self.json)?;
        let run = self.api.run(id, false)?;
        if let Some(ending) = show::ending(&run) {
            note(&ending);
        }
        Ok(exit_code(run.status))
    }

    fn change(&mut self, id: &str, route: &str, body: &Value) -> anyhow::Result<Run> {
        let run = self.api.call(self.api.posting(&format!("/{id}/{route}"), body))?;
        self.print(&run, String::new).map(|()| run)
    }

    fn cancel(&mut self, id: &str) -> anyhow::Result<ExitCode> {
        let status = self.change(id, "cancel", &json!({}))?.status;
        match status {
            RunStatus::Cancelled => {}
            _ if status.has_ended() => note(&format!("it had {} already", status.as_str())),
            _ => note("it has been told to stop, and has not ended yet"),
        }
        Ok(if status.has_ended() { ExitCode::SUCCESS } else { exit_code(RunStatus::Running) })
    }

    fn print(
        &self,
        value: &impl serde::Serialize,
        text: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        match self.json {
            true => print_json(&serde_json::to_string_pretty(value)?)?,
            false => io::stdout().write_all(printable(&text()).as_bytes())?,
        }
        Ok(())
    }
}

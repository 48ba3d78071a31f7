//! A session that an editor has open, and the results that describe sessions.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use agent_client_protocol::v1::schema::{
    ContentBlock, ContentChunk, ListSessionsResponse, NewSessionResponse, Notice, NoticeSeverity,
    ResourceLink, SessionConfigOption, SessionConfigOptionCategory, SessionConfigSelectOption,
    SessionInfo, SessionNotification, SessionUpdate,
};
use jangate_protocol::shared_files::SharedFile;
use jangate_protocol::threads::ThreadSummary;
use jangate_protocol::{excerpt, jsonrpc};
use serde_json::{Value, json};

use super::Opening;

pub(super) const MODEL_OPTION: &str = "model";
pub(super) const MAX_RECAP_BYTES: usize = 32 * 1024;
/// The start of the year 10000, which RFC 3339 cannot write.
const END_OF_DATES_MILLIS: u64 = 253_402_300_800_000;

#[derive(Clone)]
pub struct Session {
    /// Also its thread's.
    pub id: String,
    /// The folders from the user's workspace to its project, joined by `/`.
    pub(super) project: String,
    /// `None` for the profile's default.
    pub model: Option<String>,
    /// False if the profile's runtime has no threads.
    pub is_saved: bool,
    /// The editor's own folder for that project.
    root: String,
    takes_notices: bool,
    /// Those that the editor offered, until the user has been told that they are not used.
    mcp_servers: String,
    /// Without a thread: the end of what has been said, which goes before the next prompt.
    pub(super) recap: String,
}

/// The models that a profile offers.
pub struct Models {
    /// `None` if the runtime chooses.
    pub default: Option<String>,
    pub named: Vec<String>,
}

impl Models {
    /// The option's value for whichever model the runtime chooses.
    pub const RUNTIMES_CHOICE: &str = "default";
}

impl Session {
    pub fn new(id: String, project: String, opening: Opening, takes_notices: bool) -> Self {
        let Opening { cwd: root, mcp_servers } = opening;
        let (model, recap) = Default::default();
        Self { id, project, model, is_saved: true, root, takes_notices, mcp_servers, recap }
    }

    fn options(&self, Models { default, mut named }: Models) -> Vec<SessionConfigOption> {
        if default.is_none() {
            named.insert(0, Models::RUNTIMES_CHOICE.into());
        }
        let current = self.model.clone().or(default).unwrap_or(Models::RUNTIMES_CHOICE.into());
        if !named.contains(&current) {
            named.push(current.clone());
        }
        let choice = |name: String| SessionConfigSelectOption::new(name.clone(), name);
        let choices: Vec<_> = named.into_iter().map(choice).collect();
        let option = SessionConfigOption::select(MODEL_OPTION, "Model", current, choices);
        vec![option.category(SessionConfigOptionCategory::Model)]
    }

    /// The result of `session/new`.
    pub fn created(&self, models: Models) -> Value {
        json!(NewSessionResponse::new(self.id.clone()).config_options(self.options(models)))
    }

    /// The result of `session/load`, `session/resume` and `session/set_config_option`.
    pub fn configured(&self, models: Models) -> Value {
        json!({"configOptions": self.options(models)})
    }

    /// What the user has to hear before the first answer.
    pub fn take_warning(&mut self) -> Option<String> {
        let names = Some(std::mem::take(&mut self.mcp_servers)).filter(|it| !it.is_empty())?;
        let text = format!("The gateway does not use your editor's MCP servers: {names}.");
        Some(self.notice(&text))
    }

    /// Notes a turn that no thread has, and returns how many bytes are now kept.
    pub fn remember(&mut self, question: &str, answer: &str) -> usize {
        let [question, answer] = [question, answer].map(|it| excerpt(it, MAX_RECAP_BYTES / 3));
        self.recap += &format!("User: {question}\nAssistant: {answer}\n");
        keep_end(&mut self.recap, MAX_RECAP_BYTES);
        self.recap.len()
    }

    pub(super) fn update(&self, update: SessionUpdate) -> String {
        jsonrpc::notification("session/update", SessionNotification::new(self.id.clone(), update))
    }

    pub(super) fn say(&self, block: impl Into<ContentBlock>) -> String {
        self.update(SessionUpdate::AgentMessageChunk(ContentChunk::new(block.into())))
    }

    /// ACP allows a notice only to an editor that has asked for them. Any other gets it as a quotation.
    pub fn notice(&self, text: &str) -> String {
        match self.takes_notices {
            true => self.update(SessionUpdate::Notice(Notice::new(NoticeSeverity::Info, text))),
            false => self.say(format!("\n\n> {}\n\n", text.replace('\n', "\n> "))),
        }
    }

    pub(super) fn share(&self, file: SharedFile) -> Option<String> {
        let link = ResourceLink::new(file.name, file.url?).mime_type(file.media_type);
        Some(self.say(ContentBlock::ResourceLink(link.size(i64::try_from(file.size).ok()))))
    }

    /// A path of the agent's, from the project's top. `None` if it is not in the project.
    pub(super) fn in_project<'a>(&self, path: &'a str) -> Option<&'a str> {
        let path = match path.starts_with('/') {
            true => path.split_once(&format!("/workspace/{}/", self.project))?.1,
            false => path.trim_start_matches("./"),
        };
        let leaves = path.starts_with(['/', '\\']) || path.split(['/', '\\']).any(|it| it == "..");
        (!leaves && !matches!(path, "" | ".")).then_some(path)
    }

    /// The same as the editor knows it. A model cannot point the editor at any other local file.
    pub(super) fn locate(&self, path: &str) -> Option<PathBuf> {
        let (root, path) = (self.root.trim_end_matches(['/', '\\']), self.in_project(path)?);
        Some(PathBuf::from(match root.contains('\\') {
            true => format!("{root}\\{}", path.replace('/', "\\")),
            false => format!("{root}/{path}"),
        }))
    }
}

pub(super) fn keep_end(text: &mut String, max_bytes: usize) {
    text.drain(..text.ceil_char_boundary(text.len().saturating_sub(max_bytes)));
}

/// The result of `session/list`, from threads and their projects. `cwd` is the folder that was asked about.
pub fn session_list(
    threads: Vec<(ThreadSummary, String)>,
    cwd: Option<&str>,
    next_cursor: Option<String>,
) -> Value {
    let describe = |(thread, project): (ThreadSummary, String)| {
        let has_drive = project.split('/').next().is_some_and(|first| first.ends_with(':'));
        let folder = if has_drive { project } else { format!("/{project}") };
        let time = Some(thread.updated_at).filter(|it| *it < END_OF_DATES_MILLIS).map(|millis| {
            let time = SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
            humantime::format_rfc3339_millis(time).to_string()
        });
        let folder = cwd.map_or(folder, Into::into);
        SessionInfo::new(thread.thread_id, folder).title(thread.title).updated_at(time)
    };
    let sessions = threads.into_iter().map(describe).collect();
    json!(ListSessionsResponse::new(sessions).next_cursor(next_cursor))
}

//! A run's input.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use jangate_protocol::content::{Content, DIGEST_PREFIX, PDF_TYPE, Part};
use jangate_protocol::event::FunctionCall;
use jangate_protocol::json::check_values;
use jangate_protocol::threads::{CallStatus, ThreadMessage};
use jangate_protocol::tools::{Capability, MAX_HOST_TOOLS};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Events, REPLACES, RESTARTS, first_part};
use crate::chat::{Answer, Conversation, Decision, Exchange, Intent, MessageReader, Post, Steps};
use crate::json::{self, List, MAX_ITEMS, Messages, as_text, parse, parse_post};
use crate::params::FrontendTool;
use crate::tool_names::declared_name;
use crate::{attachments, messages};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Input<'a> {
    thread_id: String,
    run_id: String,
    #[serde(borrow)]
    messages: Messages<'a>,
    tools: Option<&'a RawValue>,
    context: Option<List<Context<'a>>>,
    forwarded_props: Option<&'a RawValue>,
    resume: Option<List<Resume<'a>>>,
}

#[derive(Deserialize)]
struct Props {
    profile: Option<String>,
}

#[derive(Deserialize)]
struct Tool {
    name: String,
    description: Option<String>,
    parameters: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Context<'a> {
    description: String,
    #[serde(borrow)]
    value: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resume<'a> {
    interrupt_id: String,
    status: String,
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
}

impl Resume<'_> {
    fn into_answer(self) -> Answer {
        #[derive(Default, Deserialize)]
        struct Decision {
            approved: Option<bool>,
            reason: Option<String>,
        }
        let payload = self.payload.map_or("", RawValue::get);
        let Decision { approved, reason } = parse(payload.as_bytes()).unwrap_or_default();
        let is_approved =
            self.status == "resolved" && (payload == "true" || approved == Some(true));
        Answer::Approval { id: self.interrupt_id, is_approved, reason }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Posted<'a> {
    id: Option<String>,
    role: String,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    tool_calls: Option<List<Call>>,
    tool_call_id: Option<String>,
    error: Option<String>,
    metadata: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Call {
    id: String,
    function: FunctionCall,
}

#[derive(Deserialize)]
struct PostedPart<'a> {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
    source: Option<Source>,
    /// An app may put anything here. CopilotKit puts a file's name.
    #[serde(borrow)]
    metadata: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    #[serde(rename = "type")]
    kind: String,
    mime_type: Option<String>,
    value: String,
}

impl PostedPart<'_> {
    fn into_part(self) -> Result<Part, String> {
        #[derive(Deserialize)]
        struct Named {
            filename: String,
        }
        let Source { kind, mime_type, value } = self.source.unwrap_or_default();
        let label = match &*self.kind {
            "text" => return Ok(Part::Text { text: self.text.unwrap_or_default() }),
            "image" => {
                mime_type.as_deref().filter(|it| it.starts_with("image/")).unwrap_or("image/*")
            }
            "document" => mime_type.as_deref().unwrap_or(PDF_TYPE),
            "audio" | "video" => mime_type.as_deref().unwrap_or(&self.kind),
            other => {
                return Err(format!(
                    "content of the type `{other:.100}` cannot be sent; only text, image, audio, video and document can"
                ));
            }
        };
        let url = match kind == "data" && !value.starts_with(DIGEST_PREFIX) {
            true => {
                ["data:", mime_type.as_deref().unwrap_or_default(), ";base64,", &value].concat()
            }
            false => value,
        };
        let named = self.metadata.and_then(|it| parse::<Named>(it.get().as_bytes()).ok());
        Ok(attachments::posted(label, named.map(|it| it.filename), url))
    }
}

impl Posted<'_> {
    fn content(&self) -> Result<Content, String> {
        match self.content {
            Some(parts) if parts.get().starts_with('[') => {
                let parts: List<PostedPart> = json::read(parts)?;
                parts
                    .into_iter()
                    .map(PostedPart::into_part)
                    .collect::<Result<_, _>>()
                    .map(messages::content)
            }
            text => Ok(Content::Text(text.map(as_text).unwrap_or_default())),
        }
    }

    /// Only a question's files are saved.
    fn content_without_uploads(&self) -> Result<Content, String> {
        let mut content = self.content()?;
        attachments::keep_images_and_pdfs(&mut content).map(|()| content)
    }

    /// What the gateway's own events and exports put on a tool message.
    fn known_status(&self) -> Option<CallStatus> {
        #[derive(Deserialize)]
        struct Metadata {
            status: CallStatus,
        }
        Some(parse::<Metadata>(self.metadata?.get().as_bytes()).ok()?.status)
    }

    fn into_result(mut self) -> Option<ThreadMessage> {
        let known_status = self.known_status();
        let (status, content) =
            match self.error.take().map_or_else(|| self.content_without_uploads(), Err) {
                Ok(content) => (known_status.unwrap_or(CallStatus::Ok), content),
                Err(why) => {
                    let failure = known_status.filter(|status| *status != CallStatus::Ok);
                    (failure.unwrap_or(CallStatus::Error), Content::Text(why))
                }
            };
        Some(ThreadMessage { id: self.id, ..messages::result(self.tool_call_id?, status, content) })
    }
}

/// A call that can still get a result.
struct OpenCall {
    step: usize,
    /// It has one from the frontend, which the gateway's own replaces.
    has_result: bool,
}

/// A call's first result counts, unless it only recorded a decision or the gateway sent another.
fn add_result(
    message: Posted,
    calls: &mut HashMap<String, OpenCall>,
    steps: &mut Steps,
    decisions: &mut HashSet<String>,
) -> Result<(), String> {
    let is_gateways = message.known_status().is_some();
    let call = message.tool_call_id.as_ref().and_then(|id| calls.remove_entry(id));
    let Some((id, OpenCall { step, has_result })) = call else { return Ok(()) };
    if has_result {
        if !decisions.remove(&id) && !is_gateways {
            return Ok(());
        }
        steps.remove_result(step, &id);
    }
    let Some(result) = message.into_result() else { return Ok(()) };
    if !is_gateways && !has_result {
        decisions.extend(Decision::read(&result).map(|_| id.clone()));
        calls.insert(id, OpenCall { step, has_result: true });
    }
    steps.add_to(step, result)
}

fn exchange(posted: &[&[u8]]) -> Result<Exchange, String> {
    let mut exchange = Exchange::default();
    // A frontend adds its own results last, and each belongs behind the reply that made its call.
    let (mut steps, mut open_calls) = (Steps::default(), HashMap::new());
    for message in posted {
        let mut message: Posted = parse(message)?;
        let calls = message.tool_calls.take().map(|calls| calls.0).unwrap_or_default();
        match &*message.role {
            "user" => {
                exchange.question =
                    Some(message.content().map(|it| messages::question(message.id, it)))
            }
            "assistant" => {
                let replaces = message.id.as_ref().and_then(|id| Some(id.split_once(REPLACES)?.1));
                exchange.replaces = exchange.replaces.or_else(|| replaces.map(String::from));
                exchange.has_reply = true;
                if let Some((_, void)) = message.id.as_ref().and_then(|id| id.split_once(RESTARTS))
                {
                    steps.remove_last_if(|id| first_part(id) == first_part(void));
                    open_calls.retain(|_, call: &mut OpenCall| call.step < steps.next());
                }
                let open = || OpenCall { step: steps.next(), has_result: false };
                open_calls.extend(calls.iter().map(|call| (call.id.clone(), open())));
                let call =
                    |Call { id, function }| messages::call(id, function.name, function.arguments);
                let text = messages::into_text(Some(message.content_without_uploads()?));
                let reply =
                    messages::reply(message.id, text, calls.into_iter().map(call).collect());
                reply.map_or(Ok(()), |reply| steps.begin(reply))?;
                if open_calls.len() > 2 * MAX_ITEMS {
                    open_calls.retain(|_, call| steps.holds(call.step));
                }
            }
            _ => add_result(message, &mut open_calls, &mut steps, &mut exchange.read_as_decisions)?,
        }
    }
    Ok(steps.finish(exchange))
}

static MESSAGE_READER: MessageReader = MessageReader {
    system_text: |message| Ok(parse::<Posted>(message)?.content.map(as_text).unwrap_or_default()),
    exchange,
};

fn tools(posted: &RawValue) -> Result<Vec<FrontendTool>, String> {
    check_values(posted.get()).map_err(|error| error.to_string())?;
    let tools: List<Tool, MAX_HOST_TOOLS> = json::read(posted)?;
    let declare = |Tool { name, description, parameters }| FrontendTool {
        name: declared_name(name.trim()),
        description,
        parameters,
        capability: Capability::Read,
    };
    Ok(tools.into_iter().map(declare).collect())
}

fn context_note(items: List<Context>) -> ThreadMessage {
    messages::context_note(|text| {
        for Context { description, value } in items {
            let value = as_text(value);
            text.reserve(description.len() + value.len() + ": \n".len());
            text.extend([&description, ": ", &value, "\n"]);
        }
    })
}

pub fn read(body: &Bytes) -> Result<(Post, Events), String> {
    let Input {
        thread_id,
        run_id,
        messages,
        tools: posted_tools,
        context,
        forwarded_props,
        resume,
    } = parse_post(body)?;
    let Conversation { system_prompt, history, question, mut answers, .. } =
        Conversation::read(body, messages.into_iter(), &MESSAGE_READER)?;
    answers.extend(resume.into_iter().flatten().map(Resume::into_answer));
    let props = forwarded_props.map_or("{}", RawValue::get).as_bytes();
    let in_props = |why| format!("forwardedProps: {why}");
    let post = Post {
        chat_id: thread_id.clone(),
        profile: parse::<Props>(props).map_err(in_props)?.profile,
        options: parse(props).map_err(in_props)?,
        system_prompt,
        tools: posted_tools.map_or(Ok(Vec::new()), tools).map_err(|why| format!("tools: {why}"))?,
        history,
        is_whole: true,
        // AG-UI has no such field. A regenerate still shows, as a question repeated under its id.
        intent: Intent::Send,
        context: context.filter(|items| !items.0.is_empty()).map(context_note),
        question,
        unsaved: Vec::new(),
        answers,
        continued_id: None,
    };
    Ok((post.checked()?, Events::new(thread_id, run_id)))
}

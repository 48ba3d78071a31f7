//! One request, from its checks to the start of its reply.

use std::sync::Arc;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::CONTENT_ENCODING;
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use jangate_config::{ModelChoice, Profile, Provider, Tokens};
use jangate_protocol::broker::Kind;
use jangate_protocol::excerpt;
use tokio::time::timeout;

use crate::api::{Api, Operation, Path};
use crate::body::{self, MAX_NAME_BYTES, Object, Payload};
use crate::credentials::Work;
use crate::mask::Mask;
use crate::meter::{self, Meter};
use crate::refusal::Refusal;
use crate::relay::{self, Bill, ReplyBody};
use crate::turn_log::LoggedRequest;
use crate::{Broker, Confinement, Denial, Outcome, headers, sandboxed};

/// Larger bodies are read away from the threads that relay.
const LARGE_BODY_BYTES: usize = 256 * 1024;
const MAX_PATH_BYTES: usize = 8 * 1024;
/// Stands for the model of a request that names none.
const SERVERS_OWN_MODEL: &str = "default";

/// A request that has passed the checks which do not depend on its model.
struct Checked {
    operation: Operation,
    api: Api,
    whole: Bytes,
    /// `None` for a body that is not JSON, on a path that the broker does not know.
    object: Option<Object>,
    /// Of the model tokens in its prompt.
    estimate: u64,
}

/// One way to send it.
struct Attempt {
    provider: String,
    model: Option<String>,
    payload: Payload,
}

pub(crate) async fn carry_out(
    broker: &Broker,
    work: &Arc<Work>,
    head: &Parts,
    path: &Path,
    body: &mut Incoming,
    logged: Option<&Arc<LoggedRequest>>,
) -> Result<Response<ReplyBody>, Refusal> {
    let Some(provider) = work.profile.providers.by_name.get(&path.provider) else {
        let why =
            format!("this profile has no provider `{}`", excerpt(&path.provider, MAX_NAME_BYTES));
        return Err(Refusal::new(Kind::NotFound, why));
    };
    let (operation, api) =
        (path.operation(&head.method), path.api().unwrap_or(provider.api().into()));
    check_head(head, path, operation, work.confinement)?;
    let limit = broker.config.borrow().limits.max_model_request;
    let whole = body::read(body, limit, work.payer.room()).await?;
    let (is_large, confinement) = (whole.len() > LARGE_BODY_BYTES, work.confinement);
    let is_stored =
        api == Api::Responses && head.uri.path().trim_end_matches('/').ends_with("/responses");
    let check = move || Checked::new(whole, operation, api, confinement, is_stored);
    let stopping = |_| Refusal::new(Kind::Busy, "the gateway is stopping");
    let checked = match is_large {
        true => tokio::task::spawn_blocking(check).await.map_err(stopping)?,
        false => check(),
    }?;
    let is_metered = head.method == Method::POST && operation != Operation::CountTokens;
    let estimate = is_metered.then_some(checked.estimate);
    let sender = Sender { broker, work, head, path, api, operation, estimate, logged };

    let mut attempts = checked.attempts(&work.profile, path, confinement)?.into_iter();
    loop {
        let attempt = attempts.next().expect("the last attempt's outcome is returned");
        let outcome = sender.send(attempt).await;
        if attempts.len() == 0 || !is_providers_failure(&outcome) {
            return outcome;
        }
    }
}

fn check_head(
    head: &Parts,
    path: &Path,
    operation: Operation,
    confinement: Confinement,
) -> Result<(), Refusal> {
    if head.uri.path_and_query().is_some_and(|it| it.as_str().len() > MAX_PATH_BYTES) {
        return Err(Refusal::new(
            Kind::Invalid,
            format!("the path is over {MAX_PATH_BYTES} bytes"),
        ));
    }
    if path.climbs() {
        return Err(Refusal::new(Kind::Invalid, "a path cannot hold `..`"));
    }
    if head.headers.get(CONTENT_ENCODING).is_some_and(|it| it != "identity") {
        return Err(Refusal::new(
            Kind::Invalid,
            "the gateway has to read the request; send it uncompressed",
        ));
    }
    match confinement {
        Confinement::Trusted => Ok(()),
        Confinement::Sandboxed => sandboxed::check_operation(operation),
    }
}

/// Whether another model might do better.
fn is_providers_failure(outcome: &Result<Response<ReplyBody>, Refusal>) -> bool {
    match outcome {
        Ok(response) => matches!(response.status().as_u16(), 401..=404 | 408 | 429 | 500..),
        Err(refusal) => {
            matches!(refusal.kind, Kind::Busy | Kind::Failing | Kind::Unreachable | Kind::TimedOut)
        }
    }
}

impl Checked {
    fn new(
        whole: Bytes,
        operation: Operation,
        api: Api,
        confinement: Confinement,
        is_stored_by_default: bool,
    ) -> Result<Self, Refusal> {
        let is_json = match operation {
            Operation::Generate | Operation::CountTokens => true,
            Operation::ListModels => false,
            Operation::Other => whole.trim_ascii_start().starts_with(b"{"),
        };
        let mut object = is_json.then(|| Object::parse(&whole)).transpose()?;
        if let Some(object) = object.as_mut().filter(|_| confinement == Confinement::Sandboxed) {
            sandboxed::restrict(object, api, is_stored_by_default)?;
        }
        // Anywhere else, as in a tool's schema, what looks like an image reaches the model as text.
        let conversation = |it: &Object| {
            ["messages", "input", "contents"].into_iter().find_map(|key| it.get(key).cloned())
        };
        let estimate = object.as_ref().map_or(0, |it| {
            meter::estimate_prompt(whole.len(), &conversation(it).unwrap_or_default())
        });
        Ok(Self { operation, api, whole, object, estimate })
    }

    /// At least one. It takes `self`, so that the body is freed as soon as the last one has been sent.
    fn attempts(
        self,
        profile: &Profile,
        path: &Path,
        confinement: Confinement,
    ) -> Result<Vec<Attempt>, Refusal> {
        let provider = &*path.provider;
        let named =
            match (path.model(), self.object.as_ref().filter(|it| it.get("model").is_some())) {
                (None, Some(object)) => Some(object.name("model").unwrap_or_default()),
                (in_path, _) => in_path.filter(|_| self.object.is_some()),
            };
        if named.as_ref().is_some_and(|it| it.is_empty() || it.len() > MAX_NAME_BYTES) {
            return Err(Refusal::new(
                Kind::Invalid,
                format!("`model` must be a name of up to {MAX_NAME_BYTES} bytes"),
            ));
        }
        let allowed =
            named.as_deref().and_then(|model| allowed_name(profile, provider, model, self.api));
        let not_allowed = || {
            let model = named
                .as_ref()
                .map_or("a request with no model".into(), |it| format!("`{provider}/{it}`"));
            Refusal::new(
                Kind::Model,
                format!("the profile `{}` does not allow {model}", profile.name),
            )
        };
        if let Some(mut object) = self.object.filter(|_| confinement == Confinement::Sandboxed) {
            let asked = allowed.as_deref().map(|model| ModelChoice { provider, model });
            let names = sandboxed::models_for(profile, asked, provider, self.api);
            let attempts =
                names.iter().filter_map(|name| name.split_once('/')).map(|(provider, model)| {
                    match self.api {
                        Api::Google => object.remove("model"),
                        _ => object.set("model", model.into()),
                    }
                    Attempt {
                        provider: provider.into(),
                        model: Some(model.into()),
                        payload: object.to_payload(),
                    }
                });
            return Some(attempts.collect::<Vec<_>>())
                .filter(|it| !it.is_empty())
                .ok_or_else(not_allowed);
        }
        let model = match (&named, self.operation) {
            (Some(_), _) => Some(allowed.ok_or_else(not_allowed)?),
            (None, Operation::Generate) if profile.lets_the_runtime_choose() => {
                Some(SERVERS_OWN_MODEL.into())
            }
            (None, Operation::Generate) => return Err(not_allowed()),
            (None, _) => None,
        };
        let payload =
            if self.operation == Operation::ListModels { Bytes::new() } else { self.whole };
        Ok(vec![Attempt { provider: provider.into(), model, payload: payload.into() }])
    }
}

/// The model as the profile names it, if it allows it. Google's names may begin with `models/`.
fn allowed_name(profile: &Profile, provider: &str, model: &str, api: Api) -> Option<String> {
    let names = [Some(model.to_owned()), (api == Api::Google).then(|| format!("models/{model}"))];
    let is_allowed = |name: &String| profile.allows_model(&format!("{provider}/{name}"));
    let any = || Some(model.to_owned()).filter(|_| profile.lets_the_runtime_choose());
    names.into_iter().flatten().filter(|name| name.trim() == name).find(is_allowed).or_else(any)
}

struct Sender<'a> {
    broker: &'a Broker,
    work: &'a Arc<Work>,
    head: &'a Parts,
    path: &'a Path,
    api: Api,
    operation: Operation,
    /// `None` if the request is free, whatever its model.
    estimate: Option<u64>,
    logged: Option<&'a Arc<LoggedRequest>>,
}

impl Sender<'_> {
    /// The provider as it is configured now, so that a new key reaches running children. One that
    /// has moved or gone stays as the child knows it.
    fn provider(&self, name: &str) -> Provider {
        let known = &self.work.profile.providers.by_name[name];
        let config = self.broker.config.borrow();
        let current = config.profiles.values().find_map(|it| it.providers.by_name.get(name));
        current
            .filter(|it| it.base_url == known.base_url && it.api() == known.api())
            .unwrap_or(known)
            .clone()
    }

    async fn send(&self, attempt: Attempt) -> Result<Response<ReplyBody>, Refusal> {
        let Self { broker, work, head, path, .. } = *self;
        let Attempt { provider: name, model, payload } = attempt;
        let (provider, payer, confinement) = (self.provider(&name), &work.payer, work.confinement);
        let root = provider
            .api_root()
            .ok_or_else(|| Refusal::new(Kind::NotFound, "it has no base_url"))?;
        let mut url =
            path.under(&root, model.as_deref().filter(|_| confinement == Confinement::Sandboxed));
        headers::add_query(&mut url, head, confinement);
        let sent_headers = headers::for_provider(head, &provider, confinement)?;

        let gate = broker.gate(&name);
        let mut trial = gate.try_model(&root, model.as_deref(), payer.user(), &provider)?;
        let place = gate.wait_for_place(payer.user(), provider.traffic).await?;
        let meter = match model.as_deref().zip(self.estimate) {
            Some((model, estimate)) => {
                let model = ModelChoice { provider: &name, model };
                let charge = payer.admit(model).await.map_err(|denial| denied(denial, model))?;
                Some((
                    Meter::new(self.api, Tokens { input: estimate, ..Tokens::default() }),
                    charge,
                ))
            }
            None => None,
        };
        let mut bill = Bill::new(payer.clone(), name, place, meter, self.logged.cloned());
        let mut was_sent = false;
        let answered = async {
            let link = broker.connections.take(&url, provider.connect_timeout).await?;
            // From here on the provider may bill for it, even if the child hangs up.
            bill.charge(false);
            was_sent = true;
            link.send(head.method.clone(), &url, sent_headers, payload).await
        };
        trial.begin();
        let silent = |_| Err(Refusal::new(Kind::TimedOut, "cannot be reached: it timed out"));
        let answered = timeout(provider.stall_timeout, answered).await.unwrap_or_else(silent);
        trial.end(match &answered {
            Ok((head, _)) => head.status,
            // A server may drop the connection over something in the request.
            Err(Refusal { kind: Kind::Unreachable, .. }) if was_sent => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
            Err(_) => StatusCode::BAD_GATEWAY,
        });
        let (reply_head, reply) = match answered {
            Ok(answer) => answer,
            Err(mut refusal) => {
                // A silent provider may be at work on it.
                if refusal.kind != Kind::TimedOut {
                    bill.refund();
                }
                bill.outcome = None;
                refusal.message = provider.mask(refusal.message);
                return Err(refusal);
            }
        };
        if !reply_head.status.is_success() {
            bill.refund();
            bill.outcome = Some(Outcome::ProviderError);
        }
        let mask = Mask::of(&provider);
        let shown = headers::for_child(&reply_head.headers, &mask, confinement);
        let is_text = self.operation == Operation::Generate;
        let source = relay::Source {
            reply,
            mask,
            bill,
            room: payer.room(),
            stall_timeout: provider.stall_timeout,
        };
        let mut response = Response::new(source.into_body(&reply_head, is_text).await?);
        (*response.status_mut(), *response.headers_mut()) = (reply_head.status, shown);
        Ok(response)
    }
}

fn denied(denial: Denial, model: ModelChoice) -> Refusal {
    match denial {
        Denial::BudgetSpent(why) => Refusal::new(Kind::Budget, why),
        Denial::NoPrice => Refusal::new(
            Kind::Model,
            format!(
                "`{model}` has no price, which a budget in money needs; the operator has to give it one"
            ),
        ),
    }
}

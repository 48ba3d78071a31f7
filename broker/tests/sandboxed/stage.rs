//! A broker, one provider behind all of its names, and a child that is at work.

use std::fs;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use jangate_broker::{
    Assignment, Broker, Charge, Confinement, Credential, Denial, Outcome, Payer, Room, Usage,
};
use jangate_config::{Config, ModelChoice, Profile, Sources};
use jangate_harness::{Call, RawProvider, Value, http, soon};
use jangate_protocol::gateway::Owner;
use reqwest::{Method, RequestBuilder, Response};
use tokio::net::TcpListener;
use tokio::sync::watch;

pub const CHAT: &str = "/chat/v1/chat/completions";
pub const RESPONSES: &str = "/responses/v1/responses";
pub const MESSAGES: &str = "/claude/v1/messages";
pub const GEMINI: &str = "/gemini/v1beta/models/m:generateContent";
pub const GENERATING: [&str; 4] = [CHAT, RESPONSES, MESSAGES, GEMINI];

/// Allows the model `m` at one provider of each API.
pub const EACH_API: &str =
    "[profiles.default]\nmodel = 'chat/m'\nmodels = ['responses/m', 'claude/m', 'gemini/m']\n";

/// Each admitted request's model, and its prompt and output tokens.
type Charges = Arc<Mutex<Vec<(String, u64, u64)>>>;

/// Admits every model but `spent`.
struct User(Owner, Charges);
struct Entry(Charges, usize);
struct Plenty;

impl Payer for User {
    fn note_egress(&self, _: &str, _: u16, _: jangate_broker::Egress) {}

    fn user(&self) -> &Owner {
        &self.0
    }

    fn note_request(&self) {}

    fn room(&self) -> Box<dyn Room> {
        Box::new(Plenty)
    }

    fn admit<'a>(
        &'a self,
        model: ModelChoice<'a>,
    ) -> BoxFuture<'a, Result<Box<dyn Charge>, Denial>> {
        Box::pin(async move {
            if model.model == "spent" {
                return Err(Denial::BudgetSpent("nothing is left".into()));
            }
            let mut charges = self.1.lock().unwrap();
            charges.push((model.to_string(), 0, 0));
            Ok(Box::new(Entry(self.1.clone(), charges.len() - 1)) as Box<dyn Charge>)
        })
    }

    fn note_outcome(&self, _: &str, _: Outcome) {}
}

impl Room for Plenty {
    fn grow_to(&mut self, _: usize) -> bool {
        true
    }
}

impl Charge for Entry {
    fn set(&mut self, Usage { tokens, .. }: Usage, _: bool) {
        let entry = &mut self.0.lock().unwrap()[self.1];
        (entry.1, entry.2) = (tokens.prompt(), tokens.output);
    }
}

pub struct Stage {
    pub provider: RawProvider,
    credential: Credential,
    profile: Arc<Profile>,
    charges: Charges,
    client: reqwest::Client,
    assignment: Option<Assignment>,
}

fn config(provider: &RawProvider, more: &str) -> Config {
    let table = |(name, api_type)| {
        format!(
            "[providers.{name}]\nbase_url = 'http://{}/{name}/v1'\napi_key = 'key-of-{name}'\napi_type = '{api_type}'\n",
            provider.address
        )
    };
    let providers = [
        ("chat", "openai"),
        ("spare", "openai"),
        ("responses", "openai-responses"),
        ("claude", "anthropic"),
        ("gemini", "google"),
    ];
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join("jangate.toml");
    fs::write(&file, providers.map(table).concat() + more).unwrap();
    let env = [("HOME", home.path().to_str().unwrap())].into_iter().collect();
    let sources = Sources::new(Some(file), env);
    Config::resolve(sources.load().unwrap(), &sources.env).unwrap()
}

impl Stage {
    pub async fn start(more: &str) -> Self {
        let provider = RawProvider::start().await;
        let config = Arc::new(config(&provider, more));
        let profile = config.profiles["default"].clone();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let broker = Broker::new(listener.local_addr().unwrap(), watch::channel(config).1);
        let credential = broker.new_credential();
        tokio::spawn(async move {
            loop {
                let visitor = broker.next_visitor().await;
                tokio::spawn(broker.clone().serve(listener.accept().await.unwrap().0, visitor));
            }
        });
        let (charges, client) = (Charges::default(), http());
        let mut stage = Self { provider, credential, profile, charges, client, assignment: None };
        stage.assign(Confinement::Sandboxed);
        stage
    }

    /// Begins the child's next lease.
    pub fn assign(&mut self, confinement: Confinement) {
        let owner = Owner { issuer: "test".into(), tenant: None, subject: "alice".into() };
        let user = Arc::new(User(owner, self.charges.clone()));
        self.assignment = Some(self.credential.assign(self.profile.clone(), confinement, user));
        self.client = http();
    }

    /// Those of the requests so far.
    pub fn charges(&self) -> Value {
        serde_json::json!(*self.charges.lock().unwrap())
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let access = self.credential.access();
        let request = self.client.request(method, format!("http://{}{path}", access.address));
        request.bearer_auth(access.credential.expose())
    }

    pub fn post(&self, path: &str, body: impl ToString) -> RequestBuilder {
        self.request(Method::POST, path).body(body.to_string())
    }

    /// Has `serve` answer each request that reaches the provider, until the child has a response.
    pub async fn exchange(
        &mut self,
        request: RequestBuilder,
        mut serve: impl AsyncFnMut(Call),
    ) -> Response {
        let serving = async {
            loop {
                serve(self.provider.next().await).await;
            }
        };
        tokio::select! {
            response = soon("a response", request.send()) => response.unwrap(),
            () = serving => unreachable!(),
        }
    }

    /// The method and target of the one request that reaches the provider, and its body.
    pub async fn passes(&mut self, request: RequestBuilder) -> (String, String) {
        let mut seen = Vec::new();
        let serve = async |call: Call| {
            seen.push((call.line.clone(), String::from_utf8(call.body.clone()).unwrap()));
            call.reply(200, "{}").await;
        };
        let response = self.exchange(request, serve).await;
        assert_eq!(
            (response.status().as_u16(), seen.len()),
            (200, 1),
            "{:?}",
            response.text().await
        );
        seen.remove(0)
    }

    /// The JSON that the provider gets for this body.
    pub async fn sent(&mut self, path: &str, body: impl ToString) -> Value {
        self.passes(self.post(path, body)).await.1.parse().unwrap()
    }

    /// Checks that the broker refuses it for this cause, and asks no provider.
    pub async fn refuses(&mut self, request: RequestBuilder, kind: &str, cause: &str) {
        let fail = async |call: Call| {
            panic!("it passed: {} {}", call.line, String::from_utf8_lossy(&call.body))
        };
        let response = self.exchange(request, fail).await;
        let given = response.headers()["jangate-error"].clone();
        let text = response.text().await.unwrap();
        assert!(given == kind && text.contains(cause), "not {kind}, {cause}: {given:?} {text}");
    }

    pub async fn forbids(&mut self, path: &str, body: impl ToString, cause: &str) {
        self.refuses(self.post(path, body), "forbidden", cause).await;
    }
}

//! What the tests of the broker share: a provider for each API, and callers in a child's name.

use std::fs;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use jsonwebtoken::{EncodingKey, Header, get_current_timestamp};
use reqwest::{RequestBuilder, Response};

pub use super::replies::*;
use crate::support::*;

pub const APIS: [Api; 4] = [Api::ChatCompletions, Api::Responses, Api::Messages, Api::Gemini];
pub const KEY: &str = "sk-the-providers-own-key";
const ISSUERS_SECRET: &str = "the secret of the issuer that has tenants";

pub fn provider_of(api: Api) -> &'static str {
    ["chat", "responses", "claude", "gemini"][api as usize]
}

/// A provider for each API, each with the keys in `more`, and with one allowed model, `m`.
pub fn tables(url: &str, more: &str) -> String {
    let table = |(api, api_type)| {
        let (name, version) = (provider_of(api), version_of(api));
        format!(
            "[providers.{name}]\nbase_url = '{url}/{version}'\napi_key = '{KEY}'\napi_type = '{api_type}'\n{more}\n\
             [models.'{name}/m']\nprice = {PRICE}\n"
        )
    };
    let types = ["openai", "openai-responses", "anthropic", "google"];
    APIS.into_iter().zip(types).map(table).collect::<String>()
        + "[profiles.default]\nmodel = 'chat/m'\nmodels = ['responses/m', 'claude/m', 'gemini/m']\n"
}

pub fn brokering(provider: SocketAddr, more: &str) -> Setup {
    let setup = Setup::new().with_admin().without_rates().env("RUST_LOG", "info");
    setup.config(&tables(&format!("http://{provider}"), more))
}

/// Adds the issuer whose tokens [`member`] signs.
pub fn with_tenants(setup: Setup) -> Setup {
    fs::write(setup.home.path().join("issuer"), ISSUERS_SECRET).unwrap();
    setup.set("auth.local", "true").config(
        "[[auth.issuers]]\nissuer = 'https://id.test'\naudience = 'agents'\nsecret_file = 'issuer'\n\
         tenant_claim = 'org'\ngrants = ['admin']",
    )
}

pub fn member(tenant: &str, subject: &str, scope: &str) -> String {
    let claims = json!({
        "iss": "https://id.test", "aud": "agents", "org": tenant, "sub": subject, "scope": scope,
        "exp": get_current_timestamp() + 3600,
    });
    let key = EncodingKey::from_secret(ISSUERS_SECRET.as_bytes()).unwrap();
    jsonwebtoken::encode(&Header::default(), &claims, &key).unwrap()
}

pub fn version_of(api: Api) -> &'static str {
    if api == Api::Gemini { "v1beta" } else { "v1" }
}

/// The path of a request to generate, and its body.
pub fn question(api: Api, model: &str, is_streamed: bool, text: &str) -> (String, Value) {
    let messages = json!([{"role": "user", "content": text}]);
    let chat =
        json!({"model": model, "stream": is_streamed, "max_tokens": 64, "messages": messages});
    let (path, body) = match api {
        Api::ChatCompletions => ("chat/completions".into(), chat),
        Api::Messages => ("messages".into(), chat),
        Api::Responses => {
            ("responses".into(), json!({"model": model, "stream": is_streamed, "input": messages}))
        }
        Api::Gemini => {
            let action =
                if is_streamed { "streamGenerateContent?alt=sse" } else { "generateContent" };
            let contents = json!([{"role": "user", "parts": [{"text": text}]}]);
            (format!("models/{model}:{action}"), json!({"contents": contents}))
        }
    };
    (format!("/{}/{path}", version_of(api)), body)
}

/// The header in which an API's clients send a key, and its value.
pub fn key_header(api: Api, key: &str) -> (&'static str, String) {
    match api {
        Api::ChatCompletions | Api::Responses => ("authorization", format!("Bearer {key}")),
        Api::Messages => ("x-api-key", key.into()),
        Api::Gemini => ("x-goog-api-key", key.into()),
    }
}

/// Sends model requests as one child would.
#[derive(Clone)]
pub struct Caller {
    pub child: i32,
    /// The broker's scheme and address.
    pub origin: String,
    pub credential: String,
    pub client: reqwest::Client,
}

impl Caller {
    pub fn of(gateway: &Gateway, child: i32, provider: &str) -> Self {
        let (url, credential) = gateway.broker_of(child, provider);
        let origin = url::Url::parse(&url).unwrap().origin().ascii_serialization();
        // The end of a lease cuts its connections, which must not race with the next request.
        let client =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
        Self { child, origin, credential, client: client.build().unwrap() }
    }

    /// The child of a new lease, which lasts as long as the socket.
    pub async fn leased(gateway: &Gateway, token: &str) -> (Self, Peer) {
        let leases = gateway.log().matches("lease started").count();
        let socket = gateway.try_connect("/v1/rpc", token).await.unwrap();
        (Self::of(gateway, gateway.child(leases + 1).await, "chat"), socket)
    }

    pub fn url(&self, api: Api, path: &str) -> String {
        format!("{}/{}{path}", self.origin, provider_of(api))
    }

    pub fn post(&self, api: Api, path: &str, body: impl ToString) -> RequestBuilder {
        let (name, value) = key_header(api, &self.credential);
        let request = self.client.post(self.url(api, path)).header(name, value);
        request.header("content-type", "application/json").body(body.to_string())
    }

    /// Sends at once, and gives the response's head when it is awaited.
    pub fn ask_for(&self, api: Api, model: &str, is_streamed: bool, text: &str) -> Asked {
        let (path, body) = question(api, model, is_streamed, text);
        Asked::new(self.post(api, &path, body))
    }

    pub fn ask(&self, api: Api, is_streamed: bool) -> Asked {
        self.ask_for(api, "m", is_streamed, "hello")
    }

    /// One request, for which the provider reports `count`.
    pub async fn spend(&self, provider: &mut RawProvider, api: Api, count: Count) {
        let asked = self.ask(api, false);
        asked
            .served(provider, async |call| call.reply(200, whole(api, "hi", Some(count))).await)
            .await;
    }
}

/// A request on its way. Dropping it hangs up.
pub struct Asked(tokio::task::JoinSet<reqwest::Result<Response>>);

impl Asked {
    pub fn new(request: RequestBuilder) -> Self {
        let mut task = tokio::task::JoinSet::new();
        task.spawn(request.send());
        Self(task)
    }

    pub async fn try_head(&mut self) -> reqwest::Result<Response> {
        soon("the broker's response", self.0.join_next()).await.unwrap().unwrap()
    }

    pub async fn head(mut self) -> Response {
        self.try_head().await.unwrap()
    }

    /// The status and the whole body.
    pub async fn outcome(self) -> (u16, String) {
        let response = self.head().await;
        (response.status().as_u16(), soon("the body", response.text()).await.unwrap())
    }

    /// The request as it reaches the provider. Fails at once if the broker answers it instead.
    pub async fn arrival(&mut self, provider: &mut RawProvider) -> Call {
        tokio::select! {
            call = provider.next() => call,
            response = self.try_head() => panic!("refused: {:?}", response.unwrap().text().await),
        }
    }

    /// The outcome, once `serve` has answered the request at the provider.
    pub async fn served(
        mut self,
        provider: &mut RawProvider,
        serve: impl AsyncFnOnce(Call),
    ) -> (u16, String) {
        let call = self.arrival(provider).await;
        tokio::join!(self.outcome(), serve(call)).0
    }

    /// Checks that the broker itself refused, and returns the response.
    pub async fn refused(self, status: u16, kind: &str) -> Response {
        let response = self.head().await;
        let given = response.headers().get("jangate-error").map(|it| it.to_str().unwrap());
        if (response.status().as_u16(), given) != (status, Some(kind)) {
            let head = format!("{response:?}");
            panic!("not {status} {kind}: {head} {:?}", response.text().await);
        }
        response
    }
}

/// Dollars, as billionths.
#[track_caller]
pub fn billionths(dollars: &Value) -> u64 {
    (dollars.as_f64().unwrap_or_else(|| panic!("{dollars} is no cost")) * 1e9).round() as u64
}

impl Charge {
    /// From `/v1/me` or a row of `/admin/usage`.
    #[track_caller]
    pub fn shown_in(usage: &Value) -> Self {
        let [input, cached, output, all] =
            ["inputTokens", "cachedTokens", "outputTokens", "tokens"]
                .map(|key| usage[key].as_u64().unwrap_or_else(|| panic!("no {key} in {usage}")));
        assert_eq!(input + cached + output, all, "{usage}");
        Self { input, cached, output, cost: billionths(&usage["cost"]) }
    }
}

pub async fn charged(gateway: &Gateway, token: &str) -> Charge {
    Charge::shown_in(&gateway.me(token).await["usage"])
}

/// A request's last charge can follow its last byte, so this allows it a moment.
pub async fn assert_charged(gateway: &Gateway, token: &str, due: Charge) {
    let deadline = Instant::now() + Duration::from_secs(10);
    let is_over = async || charged(gateway, token).await == due || Instant::now() > deadline;
    until_it_says("the charge", is_over).await;
    assert_eq!(charged(gateway, token).await, due);
}

/// The sum of a metric's series that have all of these labels.
pub async fn metric(gateway: &Gateway, name: &str, labels: &[(&str, &str)]) -> f64 {
    let (_, text) = gateway.get(gateway.admin_url("/metrics")).await;
    let series = text.lines().filter(|line| line.starts_with(&format!("jangate_{name}{{")));
    series
        .filter(|line| {
            labels.iter().all(|(name, value)| line.contains(&format!("{name}={value:?}")))
        })
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

pub async fn until_metric(gateway: &Gateway, name: &str, labels: &[(&str, &str)], value: u32) {
    let what = format!("{name} {labels:?} to be {value}");
    until_it_says(&what, async || metric(gateway, name, labels).await == f64::from(value)).await;
}

/// Has all callers spend a cent a request until each is refused. Returns how many were served.
pub async fn spend_together(provider: &mut RawProvider, callers: &[Caller]) -> u64 {
    let until_refused = async |caller: &Caller| loop {
        let (status, body) = caller.ask(Api::ChatCompletions, false).outcome().await;
        if status != 200 {
            break assert_eq!(status, 402, "{body}");
        }
    };
    let mut served = 0;
    let serve = async {
        while served < 200 {
            provider.next().await.reply(200, whole(Api::ChatCompletions, "hi", Some(CENT))).await;
            served += 1;
        }
    };
    tokio::select! {
        _ = futures_util::future::join_all(callers.iter().map(until_refused)) => {}
        () = serve => panic!("the budget stopped nobody"),
    }
    served
}

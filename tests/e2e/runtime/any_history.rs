//! After any mix of stops, failures, edits, compactions, restarts and changes of model and API, a
//! strict provider accepts the next turn, and every call that ran is on record. Seeded.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use crate::strict::{Stage, Step, models, pdf_part, png, samples};
use crate::support::*;

const EVENTS_PER_SEED: usize = 14;
/// The models that want the most back. Each thread meets one of them.
const DEMANDING: [&str; 5] = [
    "messages/claude-sonnet-5-6",
    "responses/gpt-6-astra",
    "gemini/gemini-3.5-flash",
    "chat/mistral-large-latest",
    "chat/gemma",
];

pub struct World {
    pub stage: Stage,
    seed: usize,
    draws: u64,
    /// Few, so that a thread often comes back to a model that it has left.
    models: Vec<String>,
    /// Which of the sample output schemas the running turn has.
    output: Option<usize>,
    /// A mark in the result of each call that ran.
    ran: Vec<String>,
    /// Which kinds of event have come up, so that the test can tell that it tries them all.
    seen: BTreeSet<String>,
}

impl World {
    async fn new(seed: usize) -> Self {
        let (stage, names) = (Stage::new().await, models::names());
        let models =
            vec![DEMANDING[seed % DEMANDING.len()].into(), names[seed % names.len()].clone()];
        let (ran, seen) = Default::default();
        let mut world = Self { stage, seed, draws: 0, models, output: None, ran, seen };
        let third = world.pick(&names);
        world.models.push(third);
        let settings = world.pick(&samples::settings());
        let session = json!({"threadId": "t", "model": world.models[0], "settings": settings, "tools": [read_tool("t")]});
        world.peer().session(session).await;
        world
    }

    fn peer(&mut self) -> &mut Peer {
        &mut self.stage.runtime.peer
    }

    async fn set_model(&mut self, model: &str) {
        self.peer().ok("session/model/set", json!({"sessionId": "t", "model": model})).await;
    }

    fn below(&mut self, bound: usize) -> usize {
        self.draws += 1;
        usize::from(Sha256::digest(format!("{} {}", self.seed, self.draws))[0]) % bound
    }

    fn pick<T: Clone>(&mut self, from: &[T]) -> T {
        from[self.below(from.len())].clone()
    }

    fn mark(&mut self, kind: &str) -> String {
        self.draws += 1;
        format!("{kind}-{}.", self.draws)
    }

    /// Text, perhaps with a mislabelled image or, if `may_have_pdf`, with a PDF.
    fn content(&mut self, text: &str, may_have_pdf: bool) -> Value {
        let attachment = match self.below(8) {
            0 | 1 => image(&png(1)).to_string().replace("image/png", "image/jpeg").parse().unwrap(),
            2 if may_have_pdf => pdf_part(),
            _ => return json!(text),
        };
        json!([{"type": "text", "text": text}, {"type": "text", "text": " "}, attachment])
    }

    async fn saved(&mut self) -> Vec<Value> {
        let read = self.peer().call("thread/read", json!({"threadId": "t"})).await;
        read["result"]["messages"].as_array().cloned().unwrap_or_default()
    }

    async fn event(&mut self) {
        let before = self.saved().await;
        let (question, mut history) = (self.mark(Stage::QUESTION), Value::Null);
        if self.below(3) == 0 {
            let model = self.pick(&self.models.clone());
            self.set_model(&model).await;
        }
        match self.below(10) {
            0 => {
                let mut tools = samples::tools();
                tools.truncate(1 + self.below(tools.len()));
                self.peer()
                    .ok("session/tools/set", json!({"sessionId": "t", "tools": tools}))
                    .await;
            }
            1 if !before.is_empty() => {
                let runtime = &mut self.stage.runtime;
                let (peer, process) = runtime.sibling().await;
                (runtime.peer, runtime.process) = (peer, Some(process));
                self.peer().ok("session/resume", json!({"sessionId": "t"})).await;
            }
            2 => {
                let messages: Vec<Value> = (0..3).map(|_| self.junk()).collect();
                history = json!({"keep": before.len(), "messages": messages});
            }
            3..=5 => {
                let keep = self.below(before.len() + 1);
                history =
                    json!({"keep": keep, "expect": before.len(), "backup": self.below(4) == 0});
            }
            _ => {}
        }
        let input = self.content(&question, true);
        let mut turn = json!({"sessionId": "t", "input": input, "history": history, "maxSteps": 4});
        let outputs = samples::outputs("");
        self.output = Some(self.below(4 * outputs.len())).filter(|it| *it < outputs.len());
        if let Some(index) = self.output {
            turn["outputSchema"] = outputs[index].0.clone();
        }
        let (ended, steers) = self.turn(turn, true).await;

        let after = self.saved().await;
        let text = json!(after).to_string();
        for mark in self.ran.iter().chain(&steers) {
            assert!(text.contains(mark), "seed {}: {mark} is not in {text}", self.seed);
        }
        let has_words = |it: &&Value| {
            it["role"] == "assistant"
                && it["content"].as_str().is_some_and(|it| !it.trim().is_empty())
        };
        let has_new_answer = ended == "completed"
            && after.iter().rfind(has_words).is_some_and(|it| !before.contains(it));
        if !has_new_answer || history.is_null() {
            for answer in before.iter().filter(has_words) {
                assert!(after.contains(answer), "seed {}: {answer} is not in {text}", self.seed);
            }
        }
        if text.contains(&question) {
            let reason = after.last().unwrap()["stop_reason"].as_str().expect("a stop reason");
            self.seen.insert(reason.into());
        } else {
            self.seen.insert("old history kept".into());
        }
    }

    /// A message that a client might set, whatever comes before it.
    fn junk(&mut self) -> Value {
        let id =
            self.pick(&["", "x", "Ab3dE6gH9", "functions.look:0", &"long".repeat(30)]).to_owned();
        let call = json!({"id": id, "function": {"name": self.pick(&["", "a b.c", "host__t"]), "arguments": self.pick(&["", "[1]", "{}"])}});
        let content = self.content("set", false);
        self.pick(&[
            json!({"role": "user", "content": content}),
            json!({"role": "assistant", "content": " "}),
            json!({"role": "assistant", "content": "said", "reasoning_content": "foreign"}),
            json!({"role": "assistant", "tool_calls": [call, call]}),
            json!({"role": "tool", "tool_call_id": id, "content": content, "status": "error"}),
        ])
    }

    /// Plays provider, host and user. Returns the stop reason, and the steers that were accepted.
    async fn turn(&mut self, params: Value, has_mishaps: bool) -> (Value, Vec<String>) {
        self.peer().ok("turn/start", params).await;
        let (mut held, mut steers, mut is_stopped) = (Vec::new(), Vec::new(), false);
        loop {
            let Runtime { peer, provider, .. } = &mut self.stage.runtime;
            let stops = tokio::select! {
                frame = peer.next() => match frame["method"].as_str() {
                    Some("turn/completed") => {
                        self.seen.extend(frame["params"]["output"].is_object().then(|| "output".into()));
                        return (frame["params"]["stopReason"].clone(), steers);
                    }
                    Some("item/tool_request") if !is_stopped => self.run_call(&frame["params"]["event"], &mut steers).await,
                    Some("item/compaction") => {
                        self.seen.insert("compaction".into());
                        false
                    }
                    _ => false,
                },
                request = provider.next() => {
                    let Some(mut request) = self.stage.admit(request) else { continue };
                    let is_summary = request.body.get("tools").is_none();
                    let mishap = if has_mishaps && !is_summary { self.below(16) } else { 15 };
                    if let Some((status, words)) = FAILURES.get(mishap).copied() {
                        self.seen.insert(words.into());
                        request.refuse(status, "text/plain", words);
                        continue;
                    }
                    let stops = self.answer(&mut request, mishap);
                    // A reply that is dropped unfinished is one that broke off.
                    held.extend(stops.then_some(request));
                    stops
                }
            };
            if stops {
                is_stopped = true;
                self.peer().ok("turn/interrupt", json!({"sessionId": "t"})).await;
            }
        }
    }

    /// True if the user stops the turn here.
    fn answer(&mut self, request: &mut Exchange, mishap: usize) -> bool {
        let mut text = self.mark("answer");
        if let Some(index) = self.output.filter(|_| mishap != 13) {
            text = samples::outputs(&text)[index].1.to_string();
        }
        let mut steps = vec![Step::Think(self.pick(&["Hm.", "Hm.", ""]).into())];
        match mishap {
            3 => return true,
            6 => steps.push(Step::Say(" ".into())),
            7..=12 => steps.extend(self.calls(request)),
            _ => steps.push(Step::Say(text)),
        }
        let finish = match mishap {
            4 => None,
            5 => Some("length"),
            12 if self.below(2) == 0 => Some("length"),
            7..=12 => Some("tool_calls"),
            _ => Some("stop"),
        };
        self.stage.reply(request, &steps, finish);
        false
    }

    /// One call or two, each perhaps after some text or more reasoning. Their ids repeat between replies.
    fn calls(&mut self, request: &Exchange) -> Vec<Step> {
        let is_mistral = models::Model::of(request).vendor == models::Vendor::Mistral;
        let start = if is_mistral { "Ab3dE6gH" } else { "call_of_a_long_kind_" };
        let has_ids = request.api != Api::Gemini || self.below(2) == 0;
        let mut steps = Vec::new();
        for index in 0..=self.below(2) {
            steps.extend((self.below(2) == 0).then(|| Step::Say("Looking.".into())));
            steps.extend((self.below(4) == 0).then(|| Step::Think("And this.".into())));
            let id = if has_ids { format!("{start}{index}") } else { String::new() };
            let name = self.pick(&["host__t", "host__t", "host__t", "multi_tool.parallel"]);
            let arguments =
                self.pick(&["{}", "{}", "{}", r#"{"b":1,"a":2}"#, r#"{"a":"\ud83d"}"#, "{\"cut"]);
            steps.push(Step::call(&id, name, arguments));
        }
        steps
    }

    /// True if the user stops the turn here.
    async fn run_call(&mut self, request: &Value, steers: &mut Vec<String>) -> bool {
        if self.below(5) == 0 {
            steers.push(self.mark("steer"));
            self.peer().ok("turn/steer", json!({"sessionId": "t", "input": steers.last()})).await;
        }
        if self.below(6) == 0 {
            return true;
        }
        let mark = self.mark("ran");
        let answer = json!({"requestId": request["request_id"], "content": self.content(&mark, false), "isError": self.below(4) == 0});
        self.peer().ok("tool/respond", answer).await;
        self.ran.push(mark);
        false
    }
}

const FAILURES: [(u16, &str); 3] =
    [(503, "overloaded"), (400, "credit balance is too low"), (400, "exceeds the context size")];

pub fn seeds() -> usize {
    std::env::var("JANGATE_TEST_SEEDS")
        .map_or(models::names().len(), |count| count.parse().unwrap())
}

pub async fn play(seed: usize) -> World {
    println!("seed {seed}");
    let mut world = World::new(seed).await;
    for _ in 0..EVENTS_PER_SEED {
        world.event().await;
    }
    world.output = None;
    for model in world.models.clone().iter().map(String::as_str).chain(DEMANDING) {
        world.set_model(model).await;
        let turn = json!({"sessionId": "t", "input": world.mark(Stage::QUESTION)});
        let (ended, _) = world.turn(turn, false).await;
        world.stage.assert_no_foreseeable_refusal();
        assert_eq!(ended, "completed", "seed {seed} on {model}");
    }
    world
}

#[tokio::test]
async fn whatever_happened_each_provider_accepts_the_next_turn_and_no_call_is_forgotten() {
    let mut seen = BTreeSet::new();
    for seed in 0..seeds() {
        let mut world = play(seed).await;
        seen.append(&mut world.seen);
        seen.extend(world.stage.unforeseen.iter().map(|rule| rule.name.to_owned()));
    }
    let ends = ["completed", "length", "interrupted", "error"];
    let others = ["output", "compaction", "old history kept", "NO_IMAGES", "NO_FILES"];
    for kind in ends.into_iter().chain(others).chain(FAILURES.map(|(_, words)| words)) {
        assert!(seen.contains(kind), "no seed led to `{kind}`");
    }
}

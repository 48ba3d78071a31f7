//! With `context_window` known, a thread is compacted in time, and not long before that.

use base64::Engine;

use crate::support::*;

const WINDOW: usize = 8000;
const MAX_TOKENS: usize = 1500;
const FOR_PROMPT: usize = WINDOW - MAX_TOKENS;

#[derive(Clone, Copy, Debug)]
enum Kind {
    English,
    Chinese,
    Digits,
    Base64,
}

const KINDS: [Kind; 4] = [Kind::English, Kind::Chinese, Kind::Digits, Kind::Base64];

/// Text of about `tokens` by [`count`], which differs with `seed`.
fn written(kind: Kind, tokens: usize, seed: usize) -> String {
    const WORDS: &str = "the committee met on a rainy morning to discuss whether their harbour \
                         should be deepened, and nobody could agree about who would pay for it.";
    let noise = |at: usize| (at + seed * 7919).wrapping_mul(2_654_435_761) >> 9;
    let words: Vec<&str> = WORDS.split(' ').collect();
    match kind {
        Kind::English => {
            let chosen = (0..tokens * 4 / 5).map(|at| words[(at + seed) % words.len()]);
            chosen.collect::<Vec<_>>().join(" ")
        }
        Kind::Chinese => (0..tokens * 2 / 3)
            .map(|at| char::from_u32(0x4e00 + (noise(at) % 3000) as u32).unwrap())
            .collect(),
        Kind::Digits => (0..tokens).map(|at| (noise(at) % 10).to_string()).collect(),
        Kind::Base64 => base64::engine::general_purpose::STANDARD
            .encode((0..tokens).map(|at| noise(at) as u8).collect::<Vec<_>>()),
    }
}

/// A tokeniser with the habits of real ones: a short word is a token, and so is a digit.
fn count(text: &str) -> usize {
    let of_word = |word: &str| match word.len() {
        _ if !word.is_ascii() => word.chars().count() * 3 / 2,
        bytes if word.bytes().all(|it| it.is_ascii_digit()) => bytes,
        bytes @ 25.. => bytes * 3 / 4,
        bytes => bytes.div_ceil(7),
    };
    text.split_whitespace().map(of_word).sum()
}

/// A provider that counts each prompt, and refuses one that leaves no room for the reply.
struct Counting {
    provider: Provider,
    /// Its tokeniser's counts, in percent of those of [`count`].
    percent: usize,
    /// What the model thinks before each call.
    thought: Option<String>,
    calls_left: usize,
    refusals: usize,
    summaries: usize,
    /// The size of each prompt that was not for a summary.
    prompts: Vec<usize>,
}

impl Counting {
    async fn answer(&mut self, mut request: Exchange) {
        let of_message = |it: &Value| {
            4 + count(it["content"].as_str().unwrap_or_default())
                + count(it["reasoning_content"].as_str().unwrap_or_default())
                + it.get("tool_calls").map_or(0, |_| 12)
        };
        let messages = request.body["messages"].as_array().unwrap();
        let tools = request.body.get("tools").map(|it| it.to_string().len() / 3);
        let counted = messages.iter().map(of_message).sum::<usize>() + tools.unwrap_or(0);
        let tokens = counted * self.percent / 100;
        if tokens + MAX_TOKENS > WINDOW {
            self.refusals += 1;
            return request.refuse(400, "text/plain", "the request exceeds the context size");
        }
        let mut reason = "stop";
        if tools.is_none() {
            self.summaries += 1;
            request.token(&written(Kind::English, 400, self.summaries));
        } else {
            self.prompts.push(tokens);
            if self.calls_left > 0 {
                self.calls_left -= 1;
                reason = "tool_calls";
                if let Some(thought) = &self.thought {
                    request.think(thought);
                }
                request.tool_call(&format!("c{}", self.calls_left), "host__t", "{}");
            } else {
                request.token("Noted.");
            }
        }
        request.finish_with(reason, Some(Usage { input: tokens as u64, output: 5 }));
    }

    /// Runs a turn in which the model calls the tool once for each of `results`.
    async fn turn(&mut self, peer: &mut Peer, input: String, results: Vec<String>) {
        self.calls_left = results.len();
        let client = async {
            peer.start_turn(&json!("t"), input).await;
            for result in &results {
                answer_call(peer, result).await;
            }
            peer.finish_turn().await.pop().unwrap()
        };
        let serving = async {
            loop {
                let request = self.provider.next().await;
                self.answer(request).await;
            }
        };
        let ended = tokio::select! {
            ended = client => ended,
            () = serving => unreachable!(),
        };
        assert_eq!(ended["params"]["stopReason"], "completed", "{ended}");
    }

    /// Each compaction came when the prompt had nearly filled its room, and none came too late.
    #[track_caller]
    fn assert_compacted_in_time(&self, step: usize, case: &str) {
        let fullest: Vec<_> = self.prompts.windows(2).filter(|it| it[1] < it[0]).collect();
        assert_eq!(self.refusals, 0, "{case}: {:?}", self.prompts);
        assert!(fullest.len() >= 2, "{case}: {:?}", self.prompts);
        let is_late_enough = |it: &&[usize]| it[0] + step > FOR_PROMPT * 85 / 100;
        assert!(fullest.iter().all(is_late_enough), "{case}: {:?}", self.prompts);
    }
}

async fn start(percent: usize) -> (Runtime, Counting) {
    let (runtime, provider) = (Runtime::ready().await, Provider::start().await);
    let model = format!("context_window = {WINDOW}\nmax_tokens = {MAX_TOKENS}");
    runtime.configure(&format!("{}[models.'p/m']\n{model}", provider.table()));
    let prompts = Vec::new();
    (
        runtime,
        Counting {
            provider,
            percent,
            thought: None,
            calls_left: 0,
            refusals: 0,
            summaries: 0,
            prompts,
        },
    )
}

async fn open_thread(peer: &mut Peer) {
    peer.session(json!({"threadId": "t", "tools": [read_tool("t")]})).await;
}

#[tokio::test]
async fn a_long_tool_loop_is_never_refused_whatever_the_text_and_the_tokeniser() {
    for kind in KINDS {
        for percent in [75, 100, 160] {
            let (mut runtime, mut model) = start(percent).await;
            open_thread(&mut runtime.peer).await;
            let results = (0..36).map(|seed| written(kind, 50_000 / percent, seed)).collect();
            model.turn(&mut runtime.peer, "Read it all.".into(), results).await;
            model.assert_compacted_in_time(500, &format!("{kind:?} at {percent}%"));
        }
    }
}

#[tokio::test]
async fn a_long_thread_is_never_refused_though_each_turn_has_a_new_process() {
    for percent in [75, 160] {
        let (runtime, mut model) = start(percent).await;
        for turn in 0..32 {
            let (mut peer, _process) = runtime.sibling().await;
            open_thread(&mut peer).await;
            let question = written(KINDS[turn / 8], 60_000 / percent, turn);
            model.turn(&mut peer, question, Vec::new()).await;
        }
        model.assert_compacted_in_time(600, &format!("{percent}%"));
    }
}

#[tokio::test]
async fn dense_results_after_english_are_never_refused_even_if_one_is_over_the_window() {
    for kind in KINDS {
        let (mut runtime, mut model) = start(100).await;
        open_thread(&mut runtime.peer).await;
        let sizes = [(Kind::English, 4000), (kind, 3000), (kind, 5500), (kind, 3 * WINDOW)];
        let results = sizes.map(|(kind, tokens)| written(kind, tokens, 1)).into();
        model.turn(&mut runtime.peer, "Read it all.".into(), results).await;
        assert_eq!(model.refusals, 0, "{kind:?}: {:?}", model.prompts);
        assert!(model.prompts[1] > 3000 && model.summaries > 4, "{kind:?}: {:?}", model.prompts);
    }
}

#[tokio::test]
async fn reasoning_that_goes_back_to_the_model_counts_too() {
    let (mut runtime, mut model) = start(100).await;
    open_thread(&mut runtime.peer).await;
    model.thought = Some(written(Kind::English, 900, 0));
    model.turn(&mut runtime.peer, "Think it over.".into(), vec!["ok".into(); 24]).await;
    model.assert_compacted_in_time(950, "reasoning");
}

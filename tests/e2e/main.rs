//! End-to-end tests: the real binary, over real pipes and sockets. They read `/proc`, so need Linux.

#![allow(clippy::unwrap_used, unreachable_pub)]

mod acp_front;
mod agents;
mod commands;
mod keys;
mod layout;
mod mcp_front;
mod openai;
mod real_agents;
mod real_model;
mod sandbox;
mod strict;
mod support;
mod upgrade;

mod gateway {
    mod flow;
    pub mod full_disk;
    mod isolation;
    mod oversize;
    mod pool;
    mod readiness;
    mod relay;
    mod routing;
    mod sign_in;
    mod threads;
    mod timeouts;
    mod web_guards;
}

mod broker {
    mod budgets;
    pub mod common;
    mod credentials;
    mod metering;
    mod passing;
    mod prices;
    mod proxies;
    mod refusals;
    mod replies;
    pub mod reports;
    mod secrets;
    mod stored_sample;
    mod traffic;
    mod vendors;
}

mod network {
    mod cuts;
    mod drain;
    mod http;
    mod nginx;
    mod resume;
    mod rollout;
    mod tool_hosts;
}

mod users {
    mod act_as;
    mod audit;
    mod connections;
    mod environment;
    mod every_route;
    mod limits;
    mod live_tokens;
    mod login;
    mod namesakes;
    mod policy;
    mod recipes;
    mod storage;
}

mod clients {
    mod buffers;
    pub mod chats;
    mod connect;
    mod console;
    mod expiry;
    mod large_posts;
    mod live_chats;
    mod long_turns;
    mod pdfs;
    mod runs;
    mod saved_options;
    mod settings;
    mod suites;
    mod threads;
}

mod runs {
    mod answers;
    mod basics;
    mod cancelling;
    mod commands;
    pub mod common;
    mod drain;
    mod events;
    mod full_disk;
    mod grants;
    mod holds;
    mod keep_warm;
    mod lists;
    mod openapi;
    mod other_runtimes;
    mod parking;
    mod recovery;
    mod refusals;
    mod room;
    mod schedules;
    mod steering;
    mod storage;
    pub mod stored_sample;
    mod telemetry;
    mod tool_hosts;
    mod webhooks;
}

mod files {
    mod attachments;
    mod cli;
    mod links;
    mod routes;
    pub mod routes_client;
    mod routes_limits;
    mod routes_paths;
    mod sharing;
    mod stored_sample;
}

mod cluster {
    mod admin;
    mod any_node;
    pub mod clocks;
    mod common;
    mod connecting;
    mod failures;
    mod forwarding;
    mod limits;
    mod lost_replies;
    mod migration;
    mod moving;
    mod outages;
    mod pooler;
    mod proxy;
    mod rollout;
    mod schedules;
    mod spending;
    mod takeover;
    pub mod tls;
    mod tool_hosts;
}

mod operations {
    mod admin;
    mod deploy_files;
    mod live_check;
    mod metrics;
    mod packages;
    mod reload;
    pub mod traces;
}

/// The protocol's statements, black box. `JANGATE_TEST_RUNTIME="jan cli agent"` tests Jan instead.
mod protocol {
    use crate::support::Runtime;
    mod envelope;
    mod host_tools;
    mod sessions;
    mod stream_json;
    mod subagents;
    mod turns;
}

#[path = "protocol"]
#[allow(clippy::duplicate_mod)]
mod protocol_through_gateway {
    type Runtime = crate::support::RuntimeUnderTest<true>;
    mod gateway_differences;
    mod host_tools;
    mod sessions;
    mod subagents;
    mod turns;
}

mod runtime {
    mod anthropic;
    mod any_history;
    mod broker_errors;
    mod builtins;
    mod chat_dialects;
    mod checkpoints;
    mod compaction;
    mod context_window;
    mod crashes;
    mod differences;
    mod edits;
    mod endings;
    mod every_model;
    mod examples;
    mod fallback;
    mod gemini;
    mod holds;
    mod host;
    mod mcp;
    mod memory;
    mod model_settings;
    mod prefix;
    mod provider_apis;
    mod provider_errors;
    mod providers;
    mod quirks;
    mod refusals;
    mod responses;
    mod run_flags;
    mod schemas;
    mod structured_output;
    mod threads;
    mod tool_limits;
    mod vendor_types;
}

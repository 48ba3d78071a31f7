//! End-to-end tests: the real binary, over real pipes and sockets. They read `/proc`, so need Linux.

#![allow(clippy::unwrap_used, unreachable_pub)]

mod commands;
mod real_model;
mod support;

mod gateway {
    mod flow;
    mod isolation;
    mod pool;
    mod relay;
    mod routing;
    mod sign_in;
    mod timeouts;
    mod web_guards;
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

mod operations {
    mod admin;
    mod deploy_files;
    mod metrics;
    mod packages;
    mod traces;
}

mod runtime {
    mod envelope;
    mod host_tools;
    mod providers;
    mod sessions;
    mod turns;
}

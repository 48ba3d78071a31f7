//! The bridge to ACP agents, with `scripted.py` for an agent. `real_agents` has the real ones.

mod config;
mod faults;
mod models;
pub mod stage;
mod threads;
mod tools;
mod turns;
mod warmth;

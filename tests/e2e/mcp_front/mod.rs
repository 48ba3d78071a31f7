//! `/mcp`.

mod approvals;
mod calls;
mod client;
mod endings;
mod guards;
mod nodes;
mod stock_clients;

//! `/acp` and `jangate connect --acp`.

mod clients;
mod connect;
mod editor;
mod endings;
mod guards;
mod sessions;
mod turns;

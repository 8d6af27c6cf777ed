//! Projections on a real store, with no server around them.

mod api;
mod output;
mod states;
mod support;

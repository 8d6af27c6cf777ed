//! The runtime on a real store, with crashes that end its tasks wherever they are.

mod groups;
mod handlers;
mod random;
mod support;

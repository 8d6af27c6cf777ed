//! Read models: a script that keeps tables or a graph up to date with the log, and the queries on them.
//!
//! - A model is derived. Its checkpoint commits with its rows, and a target that is lost is built again.
//! - Each [`Version`] has a target of its own, so a new one is built beside the one that answers.
//! - Users' statements reach only their own model, and users' values are only ever parameters.

mod comparison;
mod db;
mod fingerprint;
mod graph;
mod handling;
mod local;
mod opensearch;
mod outline;
mod param;
mod postgres;
mod question;
mod rows;
mod search;
mod site;
mod sqlite;
mod statement;
mod target;
mod version;

pub use fingerprint::makes_same_data;
pub use outline::Outline;
pub use question::{Ask, Question, QuestionError};
pub use rows::Rows;
pub use site::Site;
pub use version::{Build, Role, Version};

/// Their kind, as consumers and as definitions.
pub const KIND: &str = "model";

/// The declarations of models and upcasters, for editors.
pub const TYPES: &str = include_str!("model.d.ts");

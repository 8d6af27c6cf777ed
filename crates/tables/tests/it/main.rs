//! Reads small files the way an import does, and checks every value.

mod delimited;
mod headers;
mod json;
mod limits;
mod support;
mod times;
mod typing;
mod xlsx;

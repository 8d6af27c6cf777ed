//! The protocol's messages and services, generated from `proto/`.

#[allow(missing_docs, clippy::all, reason = "generated code")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/protocol.rs"));
}

pub use generated::event_store::client::{
    self, gossip, monitoring, operations, persistent_subscriptions as groups, projections,
    server_features as features, streams, users,
};
pub use generated::kurrentdb::protocol::v2::streams as v2;

/// The definitions as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

//! Compiles the protocol's definitions with protox, so that building needs no protoc.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = [
        "streams.proto",
        "gossip.proto",
        "features.proto",
        "v2.proto",
        "v2_errors.proto",
        "groups.proto",
        "projections.proto",
        "users.proto",
        "operations.proto",
        "monitoring.proto",
    ];
    let descriptors = protox::compile(files, ["proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;

    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names().type_name_domain(["."], "type.googleapis.com");
    tonic_prost_build::configure()
        .build_client(false)
        .bytes(".")
        .extern_path(".event_store.client.Empty", "()")
        .extern_path(".event_store.client.streams.ReadEvent", "crate::recorded::ReadEvent")
        .extern_path(".event_store.client.persistent_subscriptions.Delivery", "crate::recorded::ReadEvent")
        .include_file("protocol.rs")
        .compile_fds_with_config(descriptors, config)?;
    Ok(())
}

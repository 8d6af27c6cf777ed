//! What a client asks before it starts work: where the leader is, and which methods there are.

use annals_node::PROTOCOL_VERSION;
use annals_store::{Timestamp, Uuid};
use http::uri::Authority;
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::{Request, Response, Status};

use crate::proto::client::{Id, id};
use crate::proto::features::server_features_server::ServerFeatures;
use crate::proto::features::{Method, Methods};
use crate::proto::gossip::gossip_server::Gossip;
use crate::proto::gossip::{Address, Cluster, Member, Role};
use crate::{proto, wire};

#[derive(Clone)]
pub struct Discovery {
    pub id: Uuid,
    pub address: Authority,
}

#[tonic::async_trait]
impl Gossip for Discovery {
    async fn read(&self, request: Request<()>) -> Result<Response<Cluster>, Status> {
        // The address that worked for this client also works through a forwarded port, where ours would not.
        let dialled = request.extensions().get::<Authority>().filter(|dialled| dialled.port_u16().is_some());
        let dialled = dialled.unwrap_or(&self.address);
        let address =
            Address { host: dialled.host().to_owned(), port: dialled.port_u16().unwrap_or_default().into() };
        let member = Member {
            id: Some(Id { form: Some(id::Form::Halves(self.id.into())) }),
            time: wire::ticks(Timestamp::now()),
            role: Role::Leader.into(),
            is_alive: true,
            address: Some(address),
        };
        Ok(Response::new(Cluster { members: vec![member] }))
    }
}

#[tonic::async_trait]
impl ServerFeatures for Discovery {
    /// Lists whatever `proto/` declares, which is exactly what is served.
    async fn get_supported_methods(&self, _: Request<()>) -> Result<Response<Methods>, Status> {
        let files = FileDescriptorSet::decode(proto::DESCRIPTORS).expect("the build encoded them").file;
        let mut methods = Vec::new();
        for (file, service) in
            files.iter().flat_map(|file| file.service.iter().map(move |service| (file, service)))
        {
            for method in &service.method {
                let features: &[&str] = match (service.name(), method.name()) {
                    ("Streams", "Read") => &["position", "events"],
                    ("Streams", "BatchAppend") => &["deadline_duration"],
                    ("PersistentSubscriptions", name) if name != "RestartSubsystem" => &["stream", "all"],
                    ("Projections", "Create") => &["track_emitted_streams"],
                    _ => &[],
                };
                methods.push(Method {
                    name: method.name().to_lowercase(),
                    service: format!("{}.{}", file.package(), service.name()).to_lowercase(),
                    features: features.iter().map(|feature| feature.to_string()).collect(),
                });
            }
        }
        Ok(Response::new(Methods { methods, server_version: PROTOCOL_VERSION.to_owned() }))
    }
}

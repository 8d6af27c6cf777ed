//! The official KurrentDB client for Rust.

use std::collections::HashSet;

use kurrentdb::{
    AppendToStreamOptions, Client, CurrentRevision, DeleteStreamOptions, Error, EventData, ReadAllOptions,
    ReadEvent, ReadStream, ReadStreamOptions, RecordedEvent, ResolvedEvent, StreamMetadata, StreamPosition,
    StreamState, SubscribeToStreamOptions, SubscriptionEvent,
};
use serde_json::{Value, json};

use crate::import::RECEIPT_TEMPLATES;
use crate::server::{PATIENCE, Server, receipt_log};

/// The client's connections keep working while the test's own thread blocks.
pub fn block_on<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, test).await.unwrap() })
}

pub fn connect(server: &Server) -> Client {
    Client::new(format!("kurrentdb://{}?tls=false", server.address).parse().unwrap()).unwrap()
}

pub fn settings_as(server: &Server, login: &str, password: &str) -> kurrentdb::ClientSettings {
    format!("kurrentdb://{login}:{password}@{}?tlsCaFile={}", server.address, server.certificate().display())
        .parse()
        .unwrap()
}

fn event(name: &str) -> EventData {
    EventData::json(name, &json!({"n": 1})).unwrap()
}

fn expecting(state: StreamState) -> AppendToStreamOptions {
    AppendToStreamOptions::default().stream_state(state)
}

async fn collect(mut read: ReadStream) -> Result<Vec<ResolvedEvent>, Error> {
    let mut events = Vec::new();
    while let Some(event) = read.next().await? {
        events.push(event);
    }
    Ok(events)
}

async fn read(
    client: &Client,
    stream: &str,
    options: ReadStreamOptions,
) -> Result<Vec<RecordedEvent>, Error> {
    let events = collect(client.read_stream(stream, &options).await?).await?;
    Ok(events.into_iter().filter_map(|event| event.event).collect())
}

#[test]
fn it_reads_an_imported_log_appends_with_conflicts_detected_and_follows_live() {
    let Some(log) = receipt_log() else { return };
    let server = Server::start();
    server.run(&[&["import", log.to_str().unwrap()], RECEIPT_TEMPLATES].concat());
    block_on(async {
        let client = connect(&server);
        let all = collect(client.read_all(&ReadAllOptions::default()).await.unwrap()).await.unwrap();
        let imported: Vec<_> = all
            .iter()
            .map(|event| event.get_original_event())
            .filter(|event| !event.event_type.starts_with('$'))
            .collect();
        let streams: HashSet<_> = imported.iter().map(|event| event.stream_id()).collect();
        assert_eq!((imported.len(), streams.len()), (8577, 1434));

        let case = read(&client, "case-10011", ReadStreamOptions::default()).await.unwrap();
        assert_eq!((case.len(), &*case[0].event_type), (4, "Confirmation of receipt"));
        assert_eq!(case[0].as_json::<Value>().unwrap()["org:resource"], "Resource21");
        let metadata: Value = serde_json::from_slice(&case[0].custom_metadata).unwrap();
        assert_eq!(metadata, json!({"$correlationId": "case-10011", "$time": "2011-10-11T11:45:40.276Z"}));

        let mut live = client.subscribe_to_stream("case-10011", &SubscribeToStreamOptions::default()).await;
        while !matches!(live.next_subscription_event().await.unwrap(), SubscriptionEvent::CaughtUp(_)) {}
        let at_3 = expecting(StreamState::StreamRevision(3));
        assert_eq!(
            client
                .append_to_stream("case-10011", &at_3, event("Reopened"))
                .await
                .unwrap()
                .next_expected_version,
            4
        );
        let stale = client.append_to_stream("case-10011", &at_3, event("Stale")).await;
        assert!(
            matches!(stale, Err(Error::WrongExpectedVersion { current: CurrentRevision::Current(4), .. })),
            "{stale:?}"
        );
        assert_eq!(live.next().await.unwrap().get_original_event().event_type, "Reopened");
    });
}

#[test]
fn it_discovers_the_server_and_has_many_appends_in_flight_on_one_call() {
    let server = Server::start();
    block_on(async {
        let client =
            Client::new(format!("kurrentdb+discover://{}?tls=false", server.address).parse().unwrap())
                .unwrap();
        let batches = client.batch_append(&Default::default()).await.unwrap();
        let append = |revision: u64| {
            let state = revision.checked_sub(1).map_or(StreamState::NoStream, StreamState::StreamRevision);
            batches.append_to_stream("a", state, vec![event("T")])
        };
        let written = futures_util::future::try_join_all((0..30).map(append)).await.unwrap();
        assert!(written.iter().map(|written| written.current_revision().unwrap()).eq(0..30));
        assert!(
            matches!(append(7).await, Err(Error::Grpc { message, .. }) if message == "WrongExpectedVersion")
        );
    });
}

#[test]
fn its_start_points_are_inclusive_except_backwards_in_the_log() {
    let server = Server::start();
    server.append("a", &["T"; 5]);
    block_on(async {
        let client = connect(&server);
        let revisions = async |options| {
            read(&client, "a", options).await.unwrap().iter().map(|event| event.revision).collect::<Vec<_>>()
        };
        let from_2 = || ReadStreamOptions::default().position(StreamPosition::Position(2));
        assert_eq!(revisions(from_2()).await, [2, 3, 4]);
        assert_eq!(revisions(from_2().backwards()).await, [2, 1, 0]);

        let from_4 = || {
            ReadAllOptions::default()
                .position(StreamPosition::Position(kurrentdb::Position { commit: 4, prepare: 4 }))
        };
        for (options, wanted) in
            [(from_4().max_count(2), [4, 5]), (from_4().backwards().max_count(2), [3, 2])]
        {
            let events = collect(client.read_all(&options).await.unwrap()).await.unwrap();
            assert_eq!(events.iter().map(|event| event.commit_position.unwrap()).collect::<Vec<_>>(), wanted);
        }

        let mut one = client.read_stream("a", &ReadStreamOptions::default().max_count(1)).await.unwrap();
        assert!(matches!(one.next_read_event().await.unwrap(), Some(ReadEvent::Event(_))));
        assert!(matches!(one.next_read_event().await.unwrap(), Some(ReadEvent::LastStreamPosition(4))));
    });
}

#[test]
fn it_sets_metadata_deletes_and_tombstones() {
    let server = Server::start();
    server.append("a", &["T"; 3]);
    block_on(async {
        let client = connect(&server);
        client
            .set_stream_metadata("a", &Default::default(), &StreamMetadata::builder().max_count(1).build())
            .await
            .unwrap();
        assert_eq!(read(&client, "a", Default::default()).await.unwrap().len(), 1);

        let stale = client
            .delete_stream("a", &DeleteStreamOptions::default().stream_state(StreamState::StreamRevision(7)))
            .await;
        assert!(stale.unwrap_err().to_string().contains("Expected version: 7, Actual version: 2"));
        client.delete_stream("a", &Default::default()).await.unwrap();
        assert!(matches!(read(&client, "a", Default::default()).await, Err(Error::ResourceNotFound)));
        client.tombstone_stream("a", &Default::default()).await.unwrap();
        assert!(matches!(read(&client, "a", Default::default()).await, Err(Error::ResourceDeleted)));
    });
}

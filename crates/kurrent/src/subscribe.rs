//! `Read`, as a catch-up subscription. Its start point is exclusive, and it only ever ends with an error.

use std::time::SystemTime;

use annals_node::{Error, Session, Subscription, Update};
use annals_store::{Event, Position, ReadError, Revision, Start, Uuid};
use futures_util::stream::{self, StreamExt};
use tonic::Status;

use crate::filter::Filtering;
use crate::proto::streams::read_reply::Content;
use crate::proto::streams::{Checkpoint, Confirmation, LogStart, Progress, StreamStart};
use crate::read::{Point, Replies, reply};
use crate::recorded::Encoder;
use crate::{errors, wire};

pub fn to_stream(
    session: &Session,
    start: &StreamStart,
    resolve_links: bool,
    encoder: Encoder,
) -> Result<Replies, Status> {
    let stream = wire::stream_name(&start.stream)?;
    let follow =
        |start| session.follow_stream(stream.into(), start).map(|new| new.resolve_links(resolve_links));
    let subscription = match follow(store_start(Point::of_stream(start)?, Revision)) {
        // KurrentDB waits for the stream to get there.
        Err(Error::Read(ReadError::BeyondStream { revision, .. })) => {
            follow(Start::Beginning).map(|subscription| {
                subscription.filter(Some(Box::new(move |event: &Event| Ok(event.revision() > revision))))
            })
        }
        other => other,
    };
    let caught_up =
        |last: Option<u64>| Progress { revision: last.map(u64::cast_signed), ..Progress::default() };
    Ok(replies(subscription.map_err(errors::failed)?, encoder, caught_up))
}

pub fn to_log(
    session: &Session,
    start: &LogStart,
    filtering: Filtering,
    resolve_links: bool,
    encoder: Encoder,
) -> Result<Replies, Status> {
    let subscription = session.follow_all(filtering.selector, store_start(Point::of_log(start)?, Position));
    let mut subscription =
        subscription.map_err(errors::failed)?.resolve_links(resolve_links).filter(filtering.test);
    if let Some(every) = filtering.checkpoint_every {
        subscription = subscription.checkpoints(every);
    }
    let caught_up = |last: Option<u64>| Progress {
        position: last.map(|last| Position(last).into()),
        ..Progress::default()
    };
    Ok(replies(subscription, encoder, caught_up))
}

fn store_start<N>(point: Point, number: fn(u64) -> N) -> Start<N> {
    match point {
        Point::Start => Start::Beginning,
        Point::At(last_seen) => Start::After(number(last_seen)),
        Point::End => Start::Now,
    }
}

fn replies(subscription: Subscription, encoder: Encoder, caught_up: fn(Option<u64>) -> Progress) -> Replies {
    let confirmation = Content::Confirmation(Confirmation { subscription_id: Uuid::new_v4().to_string() });
    let batches = stream::unfold(Some((subscription, encoder)), move |state| async move {
        let (mut subscription, mut encoder) = state?;
        let updates = match subscription.next().await {
            Ok(updates) => updates,
            Err(error) => return Some((stream::iter(vec![Err(errors::failed(error))]), None)),
        };
        let now = || Some(SystemTime::now().into());
        let batch = updates.iter().map(|update| match update {
            Update::Event(event) => Content::Event(encoder.encode(event)),
            Update::Checkpoint(position) => {
                Content::Checkpoint(Checkpoint { commit: position.0, prepare: position.0, time: now() })
            }
            Update::CaughtUp(last) => Content::CaughtUp(Progress { time: now(), ..caught_up(*last) }),
        });
        Some((stream::iter(batch.map(reply).collect::<Vec<_>>()), Some((subscription, encoder))))
    });
    stream::iter([reply(confirmation)]).chain(batches.flatten()).boxed()
}

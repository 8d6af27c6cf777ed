//! `BatchAppend`: many appends in flight on one call, each in one or more messages.
//!
//! A refused append is a reply, and the call goes on. All requests that have arrived are queued before any
//! is awaited, so they share a sync.

use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use annals_access::Denied;
use annals_node::{Error, Session};
use annals_store::{Append, AppendError, Expected, Invalid, Pending, Uuid, limits};
use futures_util::future::{BoxFuture, Fuse};
use futures_util::{FutureExt, Stream, StreamExt};
use prost::Name;
use tonic::{Code, Status, Streaming};

use crate::proto::client::{self, Failure, Id, wrong_expected_version};
use crate::proto::streams::{
    BatchReply, BatchRequest, BatchTarget, ProposedEvent, batch_reply, batch_target,
};
use crate::wire::{self, expected_from, expected_into, required};
use crate::{append, errors};

/// No more requests are read while this many appends, or bytes of them, are waiting for the disk.
const IN_FLIGHT: usize = 4096;
const IN_FLIGHT_BYTES: usize = 16 << 20;

pub struct Batches {
    session: Session,
    requests: Option<Streaming<BatchRequest>>,
    stopping: Fuse<BoxFuture<'static, ()>>,
    /// Appends whose final message has not come, and their total size.
    open: HashMap<Uuid, Open>,
    open_bytes: usize,
    /// In the order that they will be answered.
    in_flight: VecDeque<InFlight>,
    in_flight_bytes: usize,
    /// How the call ends, once all that is in flight is answered.
    ending: Option<Status>,
}

struct Open {
    reply: BatchReply,
    append: Append,
    deadline: Option<SystemTime>,
}

struct InFlight {
    reply: BatchReply,
    pending: Pending,
    bytes: usize,
}

impl Batches {
    pub(crate) fn new(session: Session, requests: Streaming<BatchRequest>) -> Self {
        Self {
            stopping: session.node().stopping().boxed().fuse(),
            session,
            requests: Some(requests),
            open: HashMap::new(),
            open_bytes: 0,
            in_flight: VecDeque::new(),
            in_flight_bytes: 0,
            ending: None,
        }
    }

    /// Returns a reply if the request's append is refused at once.
    fn take(&mut self, request: BatchRequest) -> Result<Option<BatchReply>, Status> {
        let id = Id::parse(&request.correlation)?;
        let earlier = if self.open.is_empty() { None } else { self.open.remove(&id) };
        self.open_bytes -= earlier.as_ref().map_or(0, |open| open.append.size());

        let (Open { reply, mut append, deadline }, started) = match (request.target, earlier) {
            (Some(target), _) => open(request.correlation, target),
            (None, Some(open)) => (open, Ok(())),
            (None, None) => return Ok(None),
        };
        let added = started.and_then(|()| add_events(&mut append, &reply, &request.events));
        let refusal = added.err().or_else(|| {
            let late = request.is_final && deadline.is_some_and(|deadline| deadline < SystemTime::now());
            let crowded = !request.is_final && self.open_bytes + append.size() > limits::APPEND_BYTES;
            late.then(|| failure(Code::DeadlineExceeded, client::Timeout {}))
                .or_else(|| crowded.then(|| invalid(Invalid::AppendTooLarge { size: append.size() })))
        });
        if let Some(refusal) = refusal {
            return Ok(Some(refused(reply, refusal)));
        }

        let bytes = append.size();
        if request.is_final {
            let pending = match self.session.submit(append) {
                Ok(pending) => pending,
                Err(error) => return Ok(Some(refused(reply, not_submitted(error)?))),
            };
            self.in_flight_bytes += bytes;
            self.in_flight.push_back(InFlight { reply, pending, bytes });
        } else {
            self.open_bytes += bytes;
            self.open.insert(id, Open { reply, append, deadline });
        }
        Ok(None)
    }

    fn poll_requests(&mut self, context: &mut Context<'_>) -> Result<Option<BatchReply>, Status> {
        while self.in_flight.len() < IN_FLIGHT
            && self.in_flight_bytes < IN_FLIGHT_BYTES
            && let Some(requests) = &mut self.requests
        {
            if self.stopping.poll_unpin(context).is_ready() {
                return Err(errors::stopping());
            }
            match requests.poll_next_unpin(context) {
                Poll::Pending => break,
                Poll::Ready(None) => self.requests = None,
                Poll::Ready(Some(request)) => {
                    if let Some(refusal) = self.take(request?)? {
                        return Ok(Some(refusal));
                    }
                }
            }
        }
        Ok(None)
    }

    fn poll_answer(&mut self, context: &mut Context<'_>) -> Poll<Result<BatchReply, Status>> {
        let Some(first) = self.in_flight.front_mut() else { return Poll::Pending };
        let answer = ready!(first.pending.poll_unpin(context));
        let InFlight { mut reply, bytes, .. } = self.in_flight.pop_front().expect("it was just polled");
        self.in_flight_bytes -= bytes;
        reply.outcome = Some(match answer {
            Ok(appended) => batch_reply::Outcome::Written(append::written(&appended)),
            Err(error) => batch_reply::Outcome::Failure(refusal(error)?),
        });
        Poll::Ready(Ok(reply))
    }
}

impl Stream for Batches {
    type Item = Result<BatchReply, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Poll::Ready(reply) = self.poll_answer(context) {
            return Poll::Ready(Some(reply));
        }
        match self.poll_requests(context) {
            Ok(Some(refusal)) => return Poll::Ready(Some(Ok(refusal))),
            Ok(None) => {}
            Err(status) => (self.requests, self.ending) = (None, Some(status)),
        }
        if self.requests.is_none() && self.in_flight.is_empty() {
            return Poll::Ready(self.ending.take().map(Err));
        }
        self.poll_answer(context).map(Some)
    }
}

fn open(correlation: Option<Id>, target: BatchTarget) -> (Open, Result<(), Failure>) {
    let expected = expected_from!(batch_target, target.expected);
    let append = (|| {
        let expected = required(expected, "expected revision").map_err(bad_request)?;
        Append::to(wire::stream_name(&target.stream).map_err(bad_request)?, expected, []).map_err(invalid)
    })();
    let reply = BatchReply {
        correlation,
        outcome: None,
        stream: Some(target.stream.unwrap_or_default()),
        expected: expected.and_then(|expected| expected_into!(batch_reply, expected)),
    };
    let deadline = target.deadline.and_then(|deadline| match deadline {
        batch_target::Deadline::At(time) => SystemTime::try_from(time).ok(),
        batch_target::Deadline::Within(time) => SystemTime::now().checked_add(Duration::try_from(time).ok()?),
    });
    match append {
        Ok(append) => (Open { reply, append, deadline }, Ok(())),
        Err(failure) => (Open { reply, append: Append::new(), deadline }, Err(failure)),
    }
}

fn add_events(append: &mut Append, reply: &BatchReply, events: &[ProposedEvent]) -> Result<(), Failure> {
    let stream = wire::stream_name(&reply.stream).map_err(bad_request)?;
    append.reserve(events.iter().map(|event| 128 + event.metadata.len() + event.data.len()).sum());
    events.iter().try_for_each(|event| {
        append.push(stream, &append::new_event(event).map_err(bad_request)?).map_err(invalid)
    })
}

fn refused(reply: BatchReply, failure: Failure) -> BatchReply {
    BatchReply { outcome: Some(batch_reply::Outcome::Failure(failure)), ..reply }
}

/// The error is for a login that no longer holds, which ends the call.
fn not_submitted(error: Error) -> Result<Failure, Status> {
    match error {
        Error::Denied(Denied::Forbidden { .. } | Denied::OutOfScope { .. } | Denied::Internal { .. }) => {
            Ok(explained(failure(Code::PermissionDenied, client::AccessDenied {}), &error))
        }
        Error::Invalid(message) => Ok(explained(
            failure(Code::InvalidArgument, client::BadRequest { message: message.clone() }),
            &message,
        )),
        other => Err(errors::failed(other)),
    }
}

/// Clients know some details only by their names, and then show the message, so it carries the cause too.
fn explained(failure: Failure, cause: &dyn std::fmt::Display) -> Failure {
    Failure { message: format!("{}: {cause}", failure.message), ..failure }
}

/// The error is for a failure of the server, which ends the call.
fn refusal(error: AppendError) -> Result<Failure, Status> {
    let conflicts = match error {
        AppendError::Conflict(conflicts) => conflicts,
        AppendError::Invalid(error) => return Ok(invalid(error)),
        error => return Err(errors::failed(error)),
    };
    let conflict = &conflicts[0];
    if errors::is_deletion(conflict) {
        return Ok(failure(
            Code::NotFound,
            client::StreamDeleted { stream: Some(conflict.stream.clone().into()) },
        ));
    }
    let actual = match wire::last_revision(conflict.actual) {
        Some(last) => wrong_expected_version::Actual::ActualRevision(last.0),
        None => wrong_expected_version::Actual::ActualNoStream(()),
    };
    let expected = expected_into!(wrong_expected_version, conflict.expected);
    Ok(failure(Code::AlreadyExists, client::WrongExpectedVersion { actual: Some(actual), expected }))
}

fn invalid(error: Invalid) -> Failure {
    let code = Code::InvalidArgument;
    let failure = match &error {
        // Clients drop the text of this detail, so a stream that has an owner to name is a bad request.
        Invalid::ReadOnly { stream, .. } if stream == "$all" => {
            failure(Code::PermissionDenied, client::AccessDenied {})
        }
        Invalid::AppendTooLarge { .. } => {
            failure(code, client::MaximumAppendSizeExceeded { limit: limits::APPEND_BYTES as u32 })
        }
        Invalid::EventTooLarge { id, size, .. } => {
            let (event_id, size, limit) = (id.to_string(), *size as u32, limits::EVENT_BYTES as u32);
            failure(code, client::MaximumAppendEventSizeExceeded { event_id, size, limit })
        }
        _ => failure(code, client::BadRequest { message: error.to_string() }),
    };
    explained(failure, &error)
}

fn bad_request(status: Status) -> Failure {
    failure(Code::InvalidArgument, client::BadRequest { message: status.message().to_owned() })
}

fn failure<D: Name>(code: Code, detail: D) -> Failure {
    errors::failure(code, D::NAME.to_owned(), &detail)
}

//! `Read`: one consumer's call, with events going out and answers coming in.
//!
//! Answers are read by a task of their own. A client that is not reading, or that hangs up right after its last
//! answer, is then still heard.

use annals_consumers::{GroupId, Message, Verdict};
use annals_node::{Answers, Membership, Session};
use annals_store::Uuid;
use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::task::JoinHandle;
use tonic::{Status, Streaming};

use super::stream_of;
use crate::errors;
use crate::proto::client::Id;
use crate::proto::groups::consume_reply::Content;
use crate::proto::groups::consume_request::Content as Asked;
use crate::proto::groups::{ConsumeReply, ConsumeRequest, NackAction, consume_options};
use crate::proto::streams::{Confirmation, id_option};
use crate::recorded::Encoder;

pub type Replies = BoxStream<'static, Result<ConsumeReply, Status>>;

/// Acknowledgements that have already arrived are taken together, up to this many.
const ACKS_AT_ONCE: usize = 256;

struct Call {
    membership: Membership,
    encoder: Encoder,
    listening: JoinHandle<Status>,
}

/// A failure goes in the trailers of an ordinary response, where every client looks for it.
pub fn replies(session: Session, requests: Streaming<ConsumeRequest>, name: String) -> Replies {
    let begun = begin(session, requests, name).map(|begun| match begun {
        Err(status) => stream::iter([Err(status)]).boxed(),
        Ok((subscription_id, call)) => {
            let pages = stream::unfold(Some(call), |call| async {
                let mut call = call?;
                Some(match call.next().await {
                    Ok(messages) => {
                        let page = messages
                            .iter()
                            .map(|message| reply(Content::Event(call.encoder.encode_delivery(message))));
                        (stream::iter(page.collect::<Vec<_>>()), Some(call))
                    }
                    Err(status) => (stream::iter(vec![Err(status)]), None),
                })
            });
            stream::iter([reply(Content::Confirmation(Confirmation { subscription_id }))])
                .chain(pages.flatten())
                .boxed()
        }
    });
    begun.flatten_stream().boxed()
}

fn reply(content: Content) -> Result<ConsumeReply, Status> {
    Ok(ConsumeReply { content: Some(content) })
}

async fn begin(
    session: Session,
    mut requests: Streaming<ConsumeRequest>,
    name: String,
) -> Result<(String, Call), Status> {
    let Some(Asked::Options(options)) = requests.message().await?.and_then(|first| first.content) else {
        return Err(Status::invalid_argument("a consumer's first message must name its group"));
    };
    let id = GroupId { stream: stream_of!(consume_options, options.source), group: options.group };
    let room = usize::try_from(options.room).unwrap_or_default();
    let membership = session.join(&id, room, name).map_err(errors::failed)?;
    let ids_as_text =
        matches!(options.id_option.and_then(|option| option.form), Some(id_option::Form::Text(())));
    let encoder = Encoder::new(ids_as_text, membership.settings().resolve_links);
    let listening = tokio::spawn(listen(requests, membership.answers()).map(|Err(status)| status));
    Ok((id.to_string(), Call { membership, encoder, listening }))
}

impl Call {
    async fn next(&mut self) -> Result<Vec<Message>, Status> {
        tokio::select! {
            biased;
            ended = &mut self.listening => Err(ended.unwrap_or_else(|_| errors::stopping())),
            messages = self.membership.next() => messages.map_err(errors::failed),
        }
    }
}

async fn listen(
    requests: Streaming<ConsumeRequest>,
    answers: Answers,
) -> Result<std::convert::Infallible, Status> {
    let mut requests = requests.ready_chunks(ACKS_AT_ONCE);
    let mut acked = Vec::new();
    let flush =
        |acked: &mut Vec<Uuid>| answers.answer(&std::mem::take(acked), Verdict::Done).map_err(errors::failed);
    while let Some(arrived) = answers.unless_left(requests.next()).await.flatten() {
        for request in arrived {
            match request.map(|request| request.content) {
                Ok(Some(Asked::Ack(ack))) => parse_ids(ack.ids, &mut acked)?,
                Ok(Some(Asked::Nack(nack))) => {
                    flush(&mut acked)?;
                    let verdict = match nack.action() {
                        NackAction::Unknown | NackAction::Retry => Verdict::Retry(&nack.reason),
                        NackAction::Park | NackAction::Stop => Verdict::Park(&nack.reason),
                        NackAction::Skip => Verdict::Done,
                    };
                    let mut ids = Vec::new();
                    parse_ids(nack.ids, &mut ids)?;
                    answers.answer(&ids, verdict).map_err(errors::failed)?;
                }
                other => {
                    flush(&mut acked)?;
                    other?;
                    return Err(Status::invalid_argument(
                        "a consumer's later messages must be acks or nacks",
                    ));
                }
            }
        }
        flush(&mut acked)?;
    }
    // It can answer nothing more, so its events go to the others now and not at their timeouts.
    Err(Status::cancelled("The consumer has closed its side of the call."))
}

fn parse_ids(ids: Vec<Id>, out: &mut Vec<Uuid>) -> Result<(), Status> {
    ids.into_iter().try_for_each(|id| Id::parse(&Some(id)).map(|id| out.push(id)))
}

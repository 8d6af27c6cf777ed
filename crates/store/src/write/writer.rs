//! The one writer. It takes a group of appends through decide, commit and apply.
//!
//! - Nothing is shown to readers or answered to writers before the sync. That includes refusals, which may
//!   rest on an earlier append of the same group.
//! - After a failed write or sync nobody knows what the disk holds, so it takes no more appends.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::append::Append;
use super::decide::{Decision, decide};
use super::own;
use crate::frame::{Frame, Stamp, flag};
use crate::index::{Flusher, Stage};
use crate::log::{Group, Journal};
use crate::store::Shared;
use crate::{AppendError, Appended, Options, Position, Revision, StorageError, StreamWritten};

pub(super) type Answer = Result<Appended, AppendError>;

pub(crate) struct Writer {
    shared: Arc<Shared>,
    journal: Journal,
    flusher: Flusher,
    stage: Stage,
    group: Group,
    /// The `recorded` of the newest event, in nanoseconds.
    recorded: i64,
    halted: Option<StorageError>,
}

impl Writer {
    /// Brings the index up to the journal's head first.
    pub fn recover(shared: Arc<Shared>, journal: Journal, options: &Options) -> Result<Self, StorageError> {
        let (flusher, stage) =
            (Flusher::new(shared.index.clone(), options), Stage::new(shared.index.clone()));
        let mut writer =
            Self { shared, journal, flusher, stage, group: Group::new(), recorded: 0, halted: None };
        let head = writer.journal.head();
        while writer.stage.head() < head {
            writer.flusher.make_room()?;
            let positions: Vec<u64> = (writer.stage.head().0 + 1..=head.0).take(1024).collect();
            for event in writer.shared.segments.read(&positions)? {
                writer.stage.record(event.frame())?;
            }
            writer.stage.publish();
        }
        if head > Position(0) {
            writer.recorded = writer.shared.segments.read_one(head)?.frame().recorded_nanos();
        }
        Ok(writer)
    }

    pub fn halted(&self) -> Option<&StorageError> {
        self.halted.as_ref()
    }

    /// Stores what it can of `appends` with one write and one sync, and answers each.
    pub(super) fn commit(&mut self, appends: Vec<Append>) -> Vec<Answer> {
        let count = appends.len();
        let answers = match self.halted.clone() {
            Some(cause) => Err(AppendError::Halted(cause)),
            None => catch_unwind(AssertUnwindSafe(|| self.commit_group(appends)))
                .unwrap_or(Err(AppendError::OutcomeUnknown(StorageError::Panicked))),
        };
        self.group.clear();
        answers.unwrap_or_else(|error| {
            self.stage.discard();
            if let AppendError::OutcomeUnknown(cause) = &error {
                tracing::error!("refusing all writes from now on: {cause}");
                self.halted = Some(cause.clone());
            }
            vec![Err(error); count]
        })
    }

    pub(super) fn close(&mut self) -> Result<(), StorageError> {
        self.journal.stop_upkeep();
        let closed = match self.halted {
            Some(_) => Ok(()),
            None => self.journal.mark_closed().and_then(|()| self.flusher.save()),
        };
        self.flusher.stop();
        closed
    }

    fn commit_group(&mut self, appends: Vec<Append>) -> Result<Vec<Answer>, AppendError> {
        self.flusher.make_room().map_err(AppendError::NotStored)?;
        // Whole microseconds, which every client's time type can hold and hand back as `as_of`.
        self.recorded = self.recorded.max((self.shared.clock)().as_microsecond().saturating_mul(1000));
        let answers = appends.into_iter().map(|append| self.stage_append(append));
        let answers = answers.collect::<Result<_, _>>().map_err(AppendError::NotStored)?;
        if self.group.is_empty() {
            self.stage.discard();
        } else {
            self.journal.commit(&mut self.group).map_err(AppendError::OutcomeUnknown)?;
            self.shared.signals.ring(self.stage.publish());
        }
        Ok(answers)
    }

    fn stage_append(&mut self, append: Append) -> Result<Answer, StorageError> {
        let (mut streams, claims) = match decide(&mut self.stage, &append)? {
            Decision::Accept(streams, claims) => (streams, claims),
            Decision::Replay(appended) => return Ok(Ok(appended)),
            Decision::Refuse(error) => return Ok(Err(error)),
        };
        let frames = Frame::split(&append.frames).zip(&append.events);
        let own = own::events(&mut self.stage, &append, &streams, claims)?;
        for (i, (frame, (part, _))) in frames.enumerate() {
            let len = &mut streams[*part].1;
            self.stage_frame(frame, Revision(*len), own.is_empty() && i + 1 == append.events.len())?;
            *len += 1;
        }
        let last_given = self.stage.head();
        for (i, event) in own.iter().enumerate() {
            let (frame, revision) = event.frame(&mut self.stage)?;
            self.stage_frame(Frame(&frame), revision, i + 1 == own.len())?;
        }

        let has_events = !append.events.is_empty();
        let written =
            append.parts.into_iter().zip(streams).filter(|(part, _)| part.events > 0 || !has_events);
        let streams = written.map(|(part, (_, len))| StreamWritten {
            stream: part.stream,
            revision: len.checked_sub(1).map(Revision),
            hidden: false,
        });
        let position = if has_events { last_given } else { self.stage.head() };
        Ok(Ok(Appended { position, streams: streams.collect(), replayed: false }))
    }

    fn stage_frame(
        &mut self,
        frame: Frame<'_>,
        revision: Revision,
        is_last: bool,
    ) -> Result<(), StorageError> {
        let stamp = Stamp {
            position: Position(self.stage.head().0 + 1),
            revision,
            recorded: self.recorded,
            flags: if is_last { flag::LAST_IN_APPEND } else { 0 },
        };
        self.stage.record(self.group.push(frame, &stamp))
    }
}

impl Drop for Writer {
    /// No upkeep may outlive the lock on the folder, also when recovery fails halfway.
    fn drop(&mut self) {
        self.flusher.stop();
    }
}

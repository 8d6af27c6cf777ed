//! A caller's appends and reads.

use std::net::SocketAddr;
use std::sync::Arc;

use annals_access::{Caller, Denied, Rules, SETTINGS, Verdicts};
use annals_store::{
    Append, Appended, Event, Pending, Position, ReadError, ReadOptions, Reader, Revision, Right, Screen,
    Selector, Start, StorageError, Store, StreamMetadata, StreamSelector,
};

use crate::lease::Lease;
use crate::node::Parts;
use crate::{Error, Node, Subscription};

pub(crate) const ALL: &str = "$all";

/// One caller's use of the server. Each operation checks their rights as they are then. Clones share it.
#[derive(Clone)]
pub struct Session(Arc<Inner>);

struct Inner {
    node: Node,
    caller: Caller,
    from: SocketAddr,
}

/// What a read is of.
#[derive(Clone)]
pub(crate) enum Reach {
    /// A stream, or `$all`.
    Stream(String),
    /// The part of the log that the caller may read.
    Search,
}

impl Session {
    pub(crate) fn new(node: Node, caller: Caller, from: SocketAddr) -> Self {
        Self(Arc::new(Inner { node, caller, from }))
    }

    /// The server.
    pub fn node(&self) -> &Node {
        &self.0.node
    }

    /// Who is calling.
    pub fn caller(&self) -> &Caller {
        &self.0.caller
    }

    pub(crate) fn from(&self) -> SocketAddr {
        self.0.from
    }

    pub(crate) fn parts(&self) -> &Parts {
        &self.0.node.0
    }

    pub(crate) fn store(&self) -> &Store {
        &self.parts().store
    }

    /// Does `work` away from the threads that serve requests.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.parts()
            .runtime
            .spawn_blocking(work)
            .await
            .unwrap_or_else(|error| Err(Error::Unavailable(error.to_string())))
    }

    pub(crate) fn rights(&self) -> Result<Verdicts<'_>, Denied> {
        self.parts().rules.of(self.caller())
    }

    /// The position of the last event.
    pub fn head(&self) -> Position {
        self.store().head()
    }

    /// Appends, and answers once the events are durable.
    pub async fn append(&self, append: Append) -> Result<Appended, Error> {
        let pending = self.submit(append)?;
        // Requests that have already arrived get to join this commit. No time is spent waiting for more.
        tokio::task::yield_now().await;
        Ok(pending.await?)
    }

    /// Queues an append, for a caller that has several in flight. They are decided and answered in order.
    pub fn submit(&self, append: Append) -> Result<Pending, Error> {
        self.check_append(&append)?;
        Ok(self.store().submit(append))
    }

    pub(crate) fn check_append(&self, append: &Append) -> Result<(), Error> {
        let rights = self.rights()?;
        if append.is_conditional() {
            rights.check_search()?;
        }
        for (stream, right) in append.rights() {
            rights.check(right, stream)?;
            let is_internal = annals_consumers::owns_stream(stream.strip_prefix("$$").unwrap_or(stream));
            match right {
                Right::Write | Right::Delete if is_internal => {
                    return Err(
                        Denied::Internal { stream: stream.to_owned(), done: "written or deleted" }.into()
                    );
                }
                Right::Delete if stream == SETTINGS => {
                    let cause = format!(
                        "{SETTINGS} cannot be deleted; append {{}} to it for the built-in access lists"
                    );
                    return Err(Error::Invalid(cause));
                }
                Right::Write if stream == SETTINGS => {
                    let checked = append.data_for(SETTINGS).try_for_each(Rules::check_settings);
                    checked.map_err(|cause| {
                        Error::Invalid(format!("the data for {SETTINGS} is malformed: {cause}"))
                    })?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Reads from the whole log, which takes the right to read `$all`.
    pub fn read_all(&self, selector: Selector, options: ReadOptions<Position>) -> Result<Reader, Error> {
        let screen = self.screen(|| Reach::Stream(ALL.to_owned()))?;
        Ok(self.store().read(selector, options)?.screen(screen))
    }

    /// Reads from the log, leaving out the streams that the caller may not read.
    pub fn search(&self, selector: Selector, options: ReadOptions<Position>) -> Result<Reader, Error> {
        let screen = self.screen_search(&selector)?;
        Ok(self.store().read(selector, options)?.screen(screen))
    }

    /// Reads one stream.
    pub fn read_stream(
        &self,
        stream: StreamSelector,
        options: ReadOptions<Revision>,
    ) -> Result<Reader, Error> {
        let screen = self.screen_stream(&stream.stream)?;
        Ok(self.store().read_stream(stream, options)?.screen(screen))
    }

    /// A stream's metadata.
    pub fn metadata(&self, stream: &str) -> Result<Option<StreamMetadata>, Error> {
        self.rights()?.check(Right::ReadMetadata, stream)?;
        Ok(self.store().metadata(stream)?)
    }

    /// Follows as [`read_all`](Self::read_all) reads.
    pub fn follow_all(&self, selector: Selector, start: Start<Position>) -> Result<Subscription, Error> {
        let reach = Reach::Stream(ALL.to_owned());
        let screen = self.screen(|| reach.clone())?;
        Ok(Subscription::new(self.store().follow(selector, start)?.screen(screen), Lease::new(self, reach)))
    }

    /// Follows as [`search`](Self::search) reads.
    pub fn follow_search(&self, selector: Selector, start: Start<Position>) -> Result<Subscription, Error> {
        let screen = self.screen_search(&selector)?;
        Ok(Subscription::new(
            self.store().follow(selector, start)?.screen(screen),
            Lease::new(self, Reach::Search),
        ))
    }

    /// Follows one stream.
    pub fn follow_stream(
        &self,
        stream: StreamSelector,
        start: Start<Revision>,
    ) -> Result<Subscription, Error> {
        let screen = self.screen_stream(&stream.stream)?;
        let lease = Lease::new(self, Reach::Stream(stream.stream.clone()));
        Ok(Subscription::new(self.store().follow_stream(stream, start)?.screen(screen), lease))
    }

    pub(crate) fn check_reach(&self, reach: &Reach) -> Result<Verdicts<'_>, Denied> {
        let rights = self.rights()?;
        match reach {
            Reach::Stream(stream) => rights.check(Right::Read, stream),
            Reach::Search => rights.check_search(),
        }
        .map(|()| rights)
    }

    fn screen_stream(&self, stream: &str) -> Result<Option<Screen>, Denied> {
        // The server's own secrets are kept from everyone, with logins or without.
        if !self.parts().has_logins {
            self.rights()?.check(Right::Read, stream)?;
        }
        self.screen(|| Reach::Stream(stream.to_owned()))
    }

    /// A stream that is asked for by name is refused, and not passed off as empty.
    pub(crate) fn screen_search(&self, selector: &Selector) -> Result<Option<Screen>, Denied> {
        let rights = self.rights()?;
        if !rights.may_read(ALL)? {
            // What has been deleted is only in `$all`.
            selector.hidden.then(|| rights.check(Right::Read, ALL)).transpose()?;
            selector.streams.iter().try_for_each(|stream| rights.check(Right::Read, stream))?;
        }
        self.screen(|| Reach::Search)
    }

    /// Checks the right to read now, and again for each page, after that page has been read. So no event that
    /// was appended after a right was taken away is delivered under it.
    fn screen(&self, reach: impl FnOnce() -> Reach) -> Result<Option<Screen>, Denied> {
        if !self.parts().has_logins {
            return Ok(None);
        }
        let (session, reach) = (self.clone(), reach());
        self.check_reach(&reach)?;
        Ok(Some(Arc::new(move |events| {
            let rights =
                session.check_reach(&reach).map_err(|denied| ReadError::Refused(Arc::new(denied)))?;
            Ok(withhold(&rights, events, matches!(reach, Reach::Search))?)
        })))
    }
}

/// Takes away the targets, and with `events_too` the events, that are in streams the caller may not read.
fn withhold(rights: &Verdicts<'_>, events: &mut Vec<Event>, events_too: bool) -> Result<(), StorageError> {
    if !events_too && events.iter().all(|event| event.target().is_none()) || rights.may_read(ALL)? {
        return Ok(());
    }
    for mut event in std::mem::take(events) {
        if let Some(target) = event.target()
            && !rights.may_read(target.stream())?
        {
            event.unresolve();
        }
        if !events_too || rights.may_read(event.stream())? {
            events.push(event);
        }
    }
    Ok(())
}

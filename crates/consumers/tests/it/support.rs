use std::time::Duration;

use annals_consumers::{
    Consumer, Consumers, Group, GroupId, Groups, Joining, Member, Message, Settings, Status, Verdict,
};
use annals_store::{Append, Expected, NewEvent, Position, Store};
use tokio::runtime::{Builder, Runtime};

/// Far longer than anything should take. It turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn run(test: impl Future<Output = ()>) {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, test).await.expect("the test hangs") });
}

pub struct World {
    pub store: Store,
    pub consumers: Consumers,
    pub groups: Groups,
    runtime: Option<Runtime>,
}

impl World {
    pub fn new() -> Self {
        Self::on(Store::in_memory().unwrap())
    }

    fn on(store: Store) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let consumers = Consumers::new(store.clone(), runtime.handle().clone());
        Self { groups: Groups::open(consumers.clone()).unwrap(), store, consumers, runtime: Some(runtime) }
    }

    /// Ends every task with no chance to save, and starts again from the log.
    pub fn crash(&mut self) {
        self.end_tasks();
        // An append that was on its way lands before the restart, or not at all.
        self.store.append(Append::to("barrier", Expected::Any, []).unwrap()).unwrap();
        *self = Self::on(self.store.clone());
    }

    fn end_tasks(&mut self) {
        let runtime = self.runtime.take();
        std::thread::spawn(move || drop(runtime)).join().unwrap();
    }

    /// Appends one event to each of `streams`, and returns the last position.
    pub fn append<S: AsRef<str>>(&self, streams: impl IntoIterator<Item = S>) -> Position {
        let mut append = Append::new();
        streams
            .into_iter()
            .for_each(|stream| append.push(stream.as_ref(), &NewEvent::new("Happened").json("{}")).unwrap());
        self.store.append(append).unwrap().position
    }

    pub async fn create(&self, stream: &str, settings: Settings) -> Group {
        self.groups.create(id(stream), settings).await.unwrap()
    }

    pub fn group(&self, stream: &str) -> Group {
        self.groups.get(&id(stream)).unwrap()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.end_tasks();
    }
}

pub fn id(stream: &str) -> GroupId {
    GroupId { stream: stream.to_owned(), group: "g".to_owned() }
}

pub fn join(group: &Group, room: usize) -> Member {
    group.join(Joining { room, ..Joining::default() }).unwrap()
}

pub fn answer(member: &Member, message: &Message, verdict: Verdict<'_>) {
    member.answer(&[message.event.id()], verdict);
}

/// What has come, or comes very soon.
pub async fn poll(member: &Member) -> Vec<Message> {
    tokio::time::timeout(Duration::from_millis(1), member.next()).await.map_or(Vec::new(), Result::unwrap)
}

/// Takes exactly `count` events, giving each the same answer. Returns their streams and revisions.
pub async fn take(member: &Member, count: usize, verdict: Verdict<'_>) -> Vec<(String, u64)> {
    let mut taken = Vec::new();
    while taken.len() < count {
        for message in member.next().await.unwrap() {
            answer(member, &message, verdict);
            taken.push(place(&message));
        }
    }
    assert_eq!(taken.len(), count, "{taken:?}");
    taken
}

pub fn place(message: &Message) -> (String, u64) {
    (message.event.resolved().stream().to_owned(), message.event.resolved().revision().0)
}

pub fn places(stream: &str, revisions: impl IntoIterator<Item = u64>) -> Vec<(String, u64)> {
    revisions.into_iter().map(|revision| (stream.to_owned(), revision)).collect()
}

pub async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

pub fn status(consumer: &Consumer) -> Status {
    consumer.status().unwrap()
}

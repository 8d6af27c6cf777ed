//! Competing groups, which KurrentDB calls persistent subscriptions: making, changing and finding them.

mod driver;
mod ids;
mod info;
mod items;
mod lanes;
mod member;
mod parking;
mod remote;
mod seats;
mod settings;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;

use annals_store::{Append, AppendError, Event, NewEvent, ReadError, ReadOptions, Selector, limits};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

pub use info::{Counts, GroupInfo, MemberInfo};
pub use member::{Group, Joining, Member, Message, Verdict};
pub use remote::{Remote, RemotePlan, Ticket};
pub use settings::{Begin, Settings, Strategy};

use crate::ledger::{GROUP_PREFIX, json};
use crate::{Consumer, Consumers, Source};
use driver::{Driver, Setup};

const KIND: &str = "group";
const ALL: &str = "$all";
/// The stream of every group's definition.
const DEFINITIONS: &str = "$consumer-groups";
const GROUPS: usize = 10_000;
/// Leaves room for the prefix and suffix of the group's own streams.
const NAME_BYTES: usize = limits::NAME_BYTES - 64;

/// A store's groups. Clones share them.
#[derive(Clone)]
pub struct Groups {
    consumers: Consumers,
    running: Arc<RwLock<BTreeMap<String, Group>>>,
    changing: Arc<tokio::sync::Mutex<()>>,
}

/// A group's stream and name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupId {
    /// The stream that it follows, or `$all`.
    pub stream: String,
    /// Its name on that stream.
    pub group: String,
}

impl std::fmt::Display for GroupId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}::{}", self.stream, self.group)
    }
}

/// Why a request about a group was refused.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum GroupError {
    #[error("group {} on stream {} exists already; update it, or choose another name", .0.group, .0.stream)]
    Exists(GroupId),
    #[error("group {} on stream {} does not exist; create it first", .0.group, .0.stream)]
    Missing(GroupId),
    #[error("group {id} cannot be saved: {cause}")]
    Invalid { id: GroupId, cause: String },
    #[error("group {id} has its limit of {limit} consumers; raise that, or wait for one to leave")]
    Full { id: GroupId, limit: u32 },
    #[error("group {0} was changed, reset or deleted; connect again")]
    Dropped(GroupId),
    #[error(transparent)]
    Append(#[from] AppendError),
    #[error(transparent)]
    Read(#[from] ReadError),
}

#[derive(Clone, Serialize, Deserialize)]
struct Definition {
    stream: String,
    group: String,
    settings: Settings,
    /// What `settings.start` meant when it was set. A group that starts at the end must not move on with each restart.
    first: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Record {
    Saved(Definition),
    Deleted(GroupId),
}

impl Definition {
    fn key(&self) -> GroupId {
        GroupId { stream: self.stream.clone(), group: self.group.clone() }
    }

    fn id(&self) -> String {
        self.key().to_string()
    }

    fn source(&self) -> Source {
        match &self.settings.filter {
            _ if self.stream != ALL => Source::Stream(self.stream.clone()),
            Some(pattern) => Source::Matching(pattern.clone()),
            None => Source::Log(vec![Selector::everything()]),
        }
    }
}

impl Groups {
    /// Starts the groups that the log defines.
    pub fn open(consumers: Consumers) -> Result<Self, ReadError> {
        let mut definitions = BTreeMap::new();
        for record in consumers.store.read_records(DEFINITIONS, ReadOptions::default(), Event::data)? {
            match record? {
                Record::Saved(definition) => definitions.insert(definition.id(), definition),
                Record::Deleted(id) => definitions.remove(&id.to_string()),
            };
        }
        let groups = Self { consumers, running: Arc::default(), changing: Arc::default() };
        definitions.into_values().try_for_each(|definition| groups.run(definition))?;
        Ok(groups)
    }

    /// One group.
    pub fn get(&self, id: &GroupId) -> Result<Group, GroupError> {
        // Two ids can be spelt alike, as `a::b` and `c` are with `a` and `b::c`.
        let found = self
            .running
            .read()
            .get(&id.to_string())
            .filter(|group| group.definition.stream == id.stream)
            .cloned();
        found.ok_or_else(|| GroupError::Missing(id.clone()))
    }

    /// All groups, by stream and name.
    pub fn list(&self) -> Vec<Group> {
        self.running.read().values().cloned().collect()
    }

    /// Makes a group.
    pub async fn create(&self, id: GroupId, settings: Settings) -> Result<Group, GroupError> {
        self.change(async move |groups| {
            if groups.running.read().contains_key(&id.to_string()) {
                return Err(GroupError::Exists(id));
            }
            let definition = groups.define(&id, settings, None)?;
            groups.record(&Record::Saved(definition.clone()), Append::new()).await?;
            groups.run(definition)?;
            groups.get(&id)
        })
        .await
    }

    /// Changes a group's settings, and drops its consumers. A stored checkpoint outranks a new start.
    pub async fn update(
        &self,
        id: GroupId,
        change: impl FnOnce(&Settings) -> Result<Settings, String> + Send + 'static,
    ) -> Result<Group, GroupError> {
        self.change(async move |groups| {
            let old = groups.get(&id)?;
            let settings =
                change(old.settings()).map_err(|cause| GroupError::Invalid { id: id.clone(), cause })?;
            // They were parked in any order, with later events of their streams going on.
            if settings.ordered && !old.settings().ordered && old.consumer.status()?.parked > 0 {
                let cause =
                    "it has parked events, which have no place in an order; replay them first".to_owned();
                return Err(GroupError::Invalid { id, cause });
            }
            let definition = groups.define(&id, settings, Some(&old.definition))?;
            groups.record(&Record::Saved(definition.clone()), Append::new()).await?;
            old.consumer.stop(definition.first == old.definition.first).await;
            groups.run(definition)?;
            groups.get(&id)
        })
        .await
    }

    /// Deletes a group, with its checkpoint and its parked events.
    pub async fn delete(&self, id: GroupId) -> Result<(), GroupError> {
        self.change(async move |groups| {
            let old = groups.get(&id)?;
            old.consumer.stop(true).await;
            let deleted = async {
                let mut append = Append::new();
                old.consumer.ledger()?.delete(&mut append).map_err(AppendError::from)?;
                Ok(groups.record(&Record::Deleted(id.clone()), append).await?)
            };
            if let Err(error) = deleted.await {
                groups.run(Definition::clone(&old.definition))?;
                return Err(error);
            }
            groups.running.write().remove(&id.to_string());
            groups.consumers.remove(KIND, &id.to_string());
            Ok(())
        })
        .await
    }

    /// Stops every group and starts it from its checkpoint, which drops all consumers.
    pub async fn restart(&self) -> Result<(), GroupError> {
        self.change(async |groups| {
            for group in groups.list() {
                group.consumer.stop(true).await;
                groups.run(Definition::clone(&group.definition))?;
            }
            Ok(())
        })
        .await
    }

    /// Changes run one at a time, and to their end even if the caller stops waiting.
    async fn change<T: Send + 'static, F: Future<Output = Result<T, GroupError>> + Send>(
        &self,
        change: impl FnOnce(Self) -> F + Send + 'static,
    ) -> Result<T, GroupError> {
        let groups = self.clone();
        let changed = self.consumers.runtime.spawn(async move {
            let _alone = groups.changing.clone().lock_owned().await;
            change(groups).await
        });
        changed.await.map_err(|_| AppendError::Closed)?
    }

    fn define(
        &self,
        id: &GroupId,
        settings: Settings,
        old: Option<&Definition>,
    ) -> Result<Definition, GroupError> {
        let invalid =
            |cause: &dyn ToString| Err(GroupError::Invalid { id: id.clone(), cause: cause.to_string() });
        let GroupId { stream, group } = id.clone();
        if stream.is_empty() || group.is_empty() || stream.len() + group.len() > NAME_BYTES {
            return invalid(&format!("it needs a stream and a name, of at most {NAME_BYTES} bytes together"));
        }
        let follows_parked = stream.ends_with("-parked") && !stream.starts_with("$$");
        if crate::owns_stream(stream.strip_prefix("$$").unwrap_or(&stream)) && !follows_parked {
            return invalid(&"a group cannot follow checkpoints, since each would cause another");
        }
        if old.is_none() && self.running.read().len() >= GROUPS {
            return invalid(&format!("there are {GROUPS} groups, which is the limit; delete one"));
        }
        match &settings.filter {
            filter if old.is_some_and(|old| old.settings.filter != *filter) => {
                return invalid(&"a filter cannot be changed; make a new group");
            }
            Some(_) if stream != ALL => return invalid(&"a filter works only on $all"),
            Some(pattern) if let Err(error) = pattern.compile() => return invalid(&error),
            _ => {}
        }

        let mut definition = Definition { stream, group, settings, first: 0 };
        let source = definition.source();
        let end = source.end(&self.consumers.store)?;
        definition.first = match (definition.settings.start, old) {
            (start, Some(old)) if start == old.settings.start => old.first,
            (Begin::Beginning, _) => source.first(),
            (Begin::End, _) => end,
            (Begin::At(position), _) if definition.stream == ALL && position >= end => {
                return invalid(&format!("its start, {position}, is beyond the log's head at {}", end - 1));
            }
            (Begin::At(number), _) => number.max(source.first()),
        };
        Ok(definition)
    }

    async fn record(&self, record: &Record, mut append: Append) -> Result<(), AppendError> {
        let event_type = if matches!(record, Record::Saved(_)) { "$GroupSaved" } else { "$GroupDeleted" };
        append.push(DEFINITIONS, &NewEvent::new(event_type).json(json(record)).unlisted())?;
        self.consumers.store.submit(append).await.map(drop)
    }

    fn run(&self, definition: Definition) -> Result<(), ReadError> {
        let (definition, store) = (Arc::new(definition), self.consumers.store.clone());
        let (id, source) = (definition.id(), definition.source());
        let (consumer, publisher, orders) =
            Consumer::new(KIND, id.clone(), &store, &source, format!("{GROUP_PREFIX}{id}"));
        let setup = Setup {
            label: format!("{KIND} {id}"),
            source,
            first: definition.first,
            settings: definition.settings.clone(),
        };
        let driver = Driver::new(setup, store.clone(), consumer.ledger()?, publisher, None)?;
        self.consumers.insert(consumer.clone());
        self.running.write().insert(id, Group { definition, consumer, shared: driver.shared.clone(), store });
        self.consumers.runtime.spawn(driver.run(orders));
        Ok(())
    }
}

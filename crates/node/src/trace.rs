//! One business transaction, put together from the log, the sinks and the sagas.

use annals_analytics::trace::{Link, Trace};
use annals_relay::{Logged, Sink};
use annals_store::{Event, Uuid};
use annals_workflows::{Saga, TracedInstance, TracedStep};
use foldhash::HashMap;
use futures_util::future::try_join_all;

use crate::{Error, Session};

/// What one correlation id leads to.
pub struct Traced {
    /// By `time`, and then by position.
    pub events: Vec<TracedEvent>,
    /// The instances that have taken any of them.
    pub sagas: Vec<TracedInstance>,
    /// These are only the first events that were stored.
    pub is_truncated: bool,
}

/// An event with what came of it.
pub struct TracedEvent {
    /// The event.
    pub event: Event,
    /// What came before it.
    pub link: Link,
    /// The key of the saga step that it is an outcome of.
    pub step: Option<Uuid>,
    /// One for each sink that takes it.
    pub deliveries: Vec<Logged>,
    /// The commands that sagas sent for it.
    pub steps: Vec<TracedStep>,
}

impl Session {
    /// A caller who may not see the message log or the sagas gets no deliveries or steps.
    pub async fn trace(&self, correlation: &str) -> Result<Traced, Error> {
        self.analysis()?;
        let definitions = &self.parts().definitions;
        let sinks = self.check_sees_deliveries().map(|()| definitions.relays.sinks()).unwrap_or_default();
        let sagas = self.check_sees_sagas().map(|()| definitions.workflows.sagas()).unwrap_or_default();
        let sagas = try_join_all(sagas.into_iter().map(|saga| self.caught_up(saga))).await?;
        let (analyst, log) = self.analysis()?;
        let (trace, correlation) =
            (analyst.trace(log, correlation.to_owned()).await?, correlation.to_owned());
        self.blocking(move || assemble(trace, &correlation, &sinks, &sagas)).await
    }
}

fn assemble(trace: Trace, correlation: &str, sinks: &[Sink], sagas: &[Saga]) -> Result<Traced, Error> {
    let (events, mut instances) = (&trace.events, Vec::new());
    for saga in sagas {
        instances.extend(saga.trace(correlation, events)?);
    }
    let by_id: HashMap<_, _> = events.iter().map(Event::id).zip(0..).collect();
    let by_position: HashMap<_, _> = events.iter().map(|event| event.position().0).zip(0..).collect();
    // A step can be for an event of another transaction. It then goes under the last event that came before it.
    let cause = |step: &TracedStep| {
        let named = step.cause.and_then(|id| by_id.get(&id).copied());
        named.or_else(|| events.iter().rposition(|event| event.recorded() < step.sent)).unwrap_or(0)
    };
    let steps = instances.iter_mut().flat_map(|instance| std::mem::take(&mut instance.steps));
    let steps: Vec<_> = steps.map(|step| (cause(&step), step)).collect();
    let commands: HashMap<_, _> = steps.iter().map(|(cause, step)| (step.key, *cause)).collect();
    let outcomes: HashMap<_, _> = steps
        .iter()
        .flat_map(|(_, step)| step.positions.clone().map(|position| (position, step.key)))
        .collect();

    let step_of = |event: &Event| {
        let named = event.causation().and_then(|id| Uuid::try_parse(id).ok());
        outcomes.get(&event.position().0).copied().or(named).filter(|key| commands.contains_key(key))
    };
    let causes: Vec<_> = events.iter().map(|event| Some(commands[&step_of(event)?])).collect();
    let traced = |(event, link): (&Event, Link)| {
        // Its link is cut if the causes form a ring.
        let step = step_of(event).filter(|_| link.cause.is_some());
        TracedEvent { event: event.clone(), link, step, deliveries: Vec::new(), steps: Vec::new() }
    };
    let mut traced: Vec<_> = events.iter().zip(trace.links(&causes)).map(traced).collect();
    for (cause, step) in steps {
        traced[cause].steps.push(step);
    }
    let mut newest_first = events.clone();
    newest_first.sort_by_key(|event| std::cmp::Reverse(event.position()));
    for sink in sinks {
        for logged in sink.deliveries_of(newest_first.iter().cloned().map(Ok), None, usize::MAX)? {
            traced[by_position[&logged.event.position().0]].deliveries.push(logged);
        }
    }
    Ok(Traced { events: traced, sagas: instances, is_truncated: trace.is_truncated })
}

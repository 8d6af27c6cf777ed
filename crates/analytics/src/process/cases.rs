//! Reads events on every core, and sorts them into cases.

use std::sync::Arc;

use annals_store::{Event, Timestamp, Uuid};
use foldhash::HashMap;

use super::names::Names;
use crate::AnalysisError;
use crate::analyst::Task;
use crate::memory::{Held, Memory};
use crate::scan::{Page, Part, Scan};

/// An event is first a [`Seen`] and a [`Step`], and later a step and a wait.
const EVENT_BYTES: usize = size_of::<Seen>() + size_of::<Step>();

/// One event of a case.
#[derive(Clone, Copy, Default)]
pub(super) struct Step {
    second: i64,
    nanosecond: i32,
    pub activity: u32,
}

struct Seen {
    step: Step,
    case: u32,
}

pub(super) struct Cases {
    /// Case by case, each in order.
    pub steps: Vec<Step>,
    /// Where each case's steps end.
    ends: Vec<usize>,
    pub activities: Vec<String>,
    pub held: Vec<Held>,
}

/// What one core has read, under numbers of its own.
struct Share {
    cases: Names,
    activities: Names,
    /// Each with the number of its stretch.
    pages: Vec<(u64, Vec<Seen>)>,
    has_uncorrelated: bool,
    held: Held,
}

impl Step {
    fn new(time: Timestamp, activity: u32) -> Self {
        Self { second: time.as_second(), nanosecond: time.subsec_nanosecond(), activity }
    }

    pub fn seconds_since(self, earlier: Self) -> f64 {
        let (seconds, nanoseconds) = (self.second - earlier.second, self.nanosecond - earlier.nanosecond);
        (seconds as f64 * 1e9 + f64::from(nanoseconds)) / 1e9
    }
}

impl Cases {
    pub fn each(&self) -> impl Iterator<Item = &[Step]> {
        [&0].into_iter().chain(&self.ends).zip(&self.ends).map(|(start, end)| &self.steps[*start..*end])
    }
}

/// What makes an event's case.
struct Rule {
    by_stream: bool,
    /// Correlation ids that are UUIDs, as they are spelt. A transaction is often named after the id of its first
    /// event, which then has no correlation id of its own.
    namesakes: HashMap<Uuid, Box<[u8]>>,
}

impl Rule {
    #[inline]
    fn case_of<'a>(&'a self, event: &'a Event) -> &'a [u8] {
        let named = || self.namesakes.get(&event.id()).map(|name| &**name);
        event.correlation_bytes().filter(|_| !self.by_stream).or_else(named).unwrap_or(event.stream_bytes())
    }
}

pub(super) async fn gather(
    scan: &Scan,
    by_stream: bool,
    memory: &Arc<Memory>,
) -> Result<Cases, AnalysisError> {
    let read_all = async |namesakes| {
        let rule = Arc::new(Rule { by_stream, namesakes });
        let start = |part| Task::spawn(read(scan.part(part), rule.clone(), Held::new(memory.clone())));
        let mut shares = Vec::new();
        for mut task in (0..scan.parts).map(start).collect::<Vec<_>>() {
            shares.push(task.join().await??);
        }
        Ok::<_, AnalysisError>(shares)
    };
    let mut shares = read_all(HashMap::default()).await?;
    // Reading again in this one case is cheaper than keeping every event's id.
    if !by_stream && shares.iter().any(|share| share.has_uncorrelated) {
        let names = shares.iter().flat_map(|share| share.cases.each());
        let namesakes: HashMap<_, _> =
            names.filter_map(|name| Some((Uuid::try_parse_ascii(name).ok()?, name.into()))).collect();
        if !namesakes.is_empty() {
            shares.clear();
            shares = read_all(namesakes).await?;
        }
    }
    Ok(tokio::task::block_in_place(|| sort(shares)))
}

async fn read(mut part: Part, rule: Arc<Rule>, held: Held) -> Result<Share, AnalysisError> {
    let mut share = Share {
        cases: Names::default(),
        activities: Names::default(),
        pages: Vec::new(),
        has_uncorrelated: false,
        held,
    };
    while let Some(Page { stretch, events }) = part.next().await? {
        let Share { cases, activities, pages, has_uncorrelated, held } = &mut share;
        *has_uncorrelated |= events.iter().any(|event| event.correlation_bytes().is_none());
        let names_before = cases.bytes + activities.bytes;
        let seen = events.iter().map(|event| Seen {
            step: Step::new(event.time(), activities.number(event.event_type_bytes())),
            case: cases.number(rule.case_of(event)),
        });
        pages.push((stretch, seen.collect()));
        held.grow(events.len() * EVENT_BYTES + cases.bytes + activities.bytes - names_before)?;
    }
    Ok(share)
}

fn sort(shares: Vec<Share>) -> Cases {
    let (mut cases, mut activities, mut pages, mut held) =
        (Names::default(), Names::default(), Vec::new(), Vec::new());
    for mut share in shares {
        let (case_numbers, activity_numbers) =
            (cases.absorb(share.cases), activities.absorb(share.activities));
        for Seen { step, case } in share.pages.iter_mut().flat_map(|(_, page)| page) {
            (*case, step.activity) = (case_numbers[*case as usize], activity_numbers[step.activity as usize]);
        }
        pages.extend(share.pages);
        held.push(share.held);
    }
    // From here on the events stay in the order of their positions, which is what settles a tie in time.
    pages.sort_by_key(|(stretch, _)| *stretch);

    let mut places = vec![0; cases.len()];
    pages.iter().flat_map(|(_, page)| page).for_each(|seen| places[seen.case as usize] += 1);
    let mut total = 0;
    for place in &mut places {
        (*place, total) = (total, total + *place);
    }
    let mut steps = vec![Step::default(); total];
    for Seen { step, case } in pages.into_iter().flat_map(|(_, page)| page) {
        steps[places[case as usize]] = step;
        places[case as usize] += 1;
    }
    for (start, end) in [&0].into_iter().chain(&places).zip(&places) {
        steps[*start..*end].sort_by_key(|step| (step.second, step.nanosecond));
    }
    Cases { steps, ends: places, activities: activities.into_texts(), held }
}

//! Query strings. An unknown parameter is refused, because a misspelt filter would otherwise return too much.

use std::borrow::Cow;
use std::time::Duration;

use annals_store::{Direction, ReadOptions, Selector, Timestamp};
use http::Uri;
use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use utoipa::IntoParams;

use crate::Problem;

pub const USUAL_WAIT: Duration = Duration::from_secs(5);
pub const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// The parameters of both reads. This type only documents them.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "only the OpenAPI document is made from it")]
pub struct ReadParameters {
    /// Only events after this revision (of a stream) or position (of the log). A subscription also takes `end`.
    after: Option<String>,
    /// Only events before this revision or position.
    before: Option<u64>,
    limit: Option<u64>,
    /// `forwards` or `backwards`.
    direction: Option<String>,
    /// Only events of any of these types.
    r#type: Option<Vec<String>>,
    /// Only events recorded by this time.
    as_of: Option<String>,
    /// Only events whose `time` is at or after this.
    since: Option<String>,
    /// Only events whose `time` is before this.
    until: Option<String>,
    /// Show a link's target in its place. The default is true on a stream and false on the log.
    resolve: Option<bool>,
}

/// The further parameters of a read of the log.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "only the OpenAPI document is made from it")]
pub struct SelectorParameters {
    /// Events of any of these streams, or of any stream in `category`.
    stream: Option<Vec<String>>,
    category: Option<Vec<String>>,
    /// Only events with all of these tags.
    tag: Option<Vec<String>>,
    correlation: Option<String>,
    /// Include streams whose names start with `$`.
    system: Option<bool>,
    /// Include events that a deletion or stream metadata hides.
    hidden: Option<bool>,
    /// For an export: give each link its `target_id`, and leave out links whose target is gone.
    target_ids: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Stream,
    Log,
}

/// A read's parameters. `N` is a revision or a position.
pub struct Read<N> {
    pub selector: Selector,
    pub options: ReadOptions<N>,
    pub after_end: bool,
    pub target_ids: bool,
}

impl<N: Default> Read<N> {
    pub fn parse(uri: &Uri, source: Source, number: fn(u64) -> N) -> Result<Self, Problem> {
        const OF_STREAMS: &str = "after, before, limit, direction, type, as_of, since, until and resolve";
        const OF_THE_LOG: &str = "stream, category, type, tag, correlation, system, hidden, after, before, \
                                  limit, direction, as_of, since, until, resolve and target_ids";

        let mut selector = Selector::default();
        let mut options = ReadOptions { resolve_links: source == Source::Stream, ..ReadOptions::default() };
        let (mut after_end, mut target_ids) = (false, false);
        for (key, value) in pairs(uri) {
            let whole =
                || value.parse::<u64>().map_err(|_| bad_value(&key, &value, "a whole number, 0 or more"));
            match (&*key, source) {
                ("after", _) if value == "end" => after_end = true,
                ("after", _) => options.after = Some(number(whole()?)),
                ("before", _) => options.before = Some(number(whole()?)),
                ("limit", _) => options.limit = Some(whole()?),
                ("direction", _) => options.direction = parse_direction(&value)?,
                ("as_of", _) => options.as_of = Some(parse_time(&key, &value)?),
                ("since", _) => options.since = Some(parse_time(&key, &value)?),
                ("until", _) => options.until = Some(parse_time(&key, &value)?),
                ("resolve", _) => options.resolve_links = parse_flag(&key, &value)?,
                ("type", _) => selector.types.push(value.into_owned()),
                ("stream", Source::Log) => selector.streams.push(value.into_owned()),
                ("category", Source::Log) => selector.categories.push(value.into_owned()),
                ("tag", Source::Log) => selector.tags.push(value.into_owned()),
                ("correlation", Source::Log) if selector.correlation.is_some() => {
                    return Err(Problem::bad_request("an event has one correlation id, so give only one"));
                }
                ("correlation", Source::Log) => selector.correlation = Some(value.into_owned()),
                ("system", Source::Log) => selector.system = parse_flag(&key, &value)?,
                ("hidden", Source::Log) => selector.hidden = parse_flag(&key, &value)?,
                ("target_ids", Source::Log) => target_ids = parse_flag(&key, &value)?,
                (_, Source::Stream) => return Err(unknown(&key, OF_STREAMS)),
                (_, Source::Log) => return Err(unknown(&key, OF_THE_LOG)),
            }
        }
        options.resolve_links |= target_ids;
        Ok(Self { selector, options, after_end, target_ids })
    }
}

type Pair<'a> = (Cow<'a, str>, Cow<'a, str>);

pub fn pairs(uri: &Uri) -> impl Iterator<Item = Pair<'_>> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
}

/// The parameters of a route that has only a few.
pub struct Parameters<'a>(Vec<Pair<'a>>);

impl<'a> Parameters<'a> {
    pub fn among(uri: &'a Uri, known: &[&str]) -> Result<Self, Problem> {
        let given: Vec<_> = pairs(uri).collect();
        match given.iter().find(|(key, _)| !known.contains(&&**key)) {
            Some((key, _)) => Err(unknown(key, &known.join(" and "))),
            None => Ok(Self(given)),
        }
    }

    /// Those that are `known`, and the rest.
    pub fn split(uri: &'a Uri, known: &[&str]) -> (Self, Vec<Pair<'a>>) {
        let (own, others) = pairs(uri).partition(|(key, _)| known.contains(&&**key));
        (Self(own), others)
    }

    /// `wanted` says what `parse` takes.
    pub fn get<T>(
        &self,
        key: &str,
        wanted: impl std::fmt::Display,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Problem> {
        let given = self.0.iter().rfind(|(other, _)| other == key);
        given
            .map(|(_, value)| parse(value).ok_or_else(|| bad_value(key, value, &wanted.to_string())))
            .transpose()
    }

    pub fn whole(&self, key: &str) -> Result<Option<u64>, Problem> {
        self.get(key, "a whole number, 0 or more", |value| value.parse().ok())
    }

    pub fn count(&self, key: &str, most: u64) -> Result<Option<u64>, Problem> {
        self.get(key, format_args!("from 1 to {most}"), |value| {
            value.parse().ok().filter(|count| (1..=most).contains(count))
        })
    }

    pub fn duration(&self, key: &str, most: Duration) -> Result<Option<Duration>, Problem> {
        let parse = |value: &str| Duration::try_from(value.parse::<SignedDuration>().ok()?).ok();
        self.get(key, format_args!("a time such as 500ms or 5s, of at most {}s", most.as_secs()), |value| {
            parse(value).filter(|time| *time <= most)
        })
    }

    pub fn time(&self, key: &str) -> Result<Option<Timestamp>, Problem> {
        self.all(key).last().map(|value| parse_time(key, value)).transpose()
    }

    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(other, _)| other == key).map(|(_, value)| &**value)
    }
}

/// For a route that takes no parameters.
pub fn none(uri: &Uri) -> Result<(), Problem> {
    pairs(uri).next().map_or(Ok(()), |(key, _)| Err(unknown(&key, "none")))
}

pub fn unknown(key: &str, known: &str) -> Problem {
    Problem::bad_request(format!("{key:?} is not a query parameter of this route, which takes {known}"))
}

pub fn bad_value(key: &str, value: &str, wanted: &str) -> Problem {
    Problem::bad_request(format!("`{key}` is {value:?}, and must be {wanted}"))
}

pub fn parse_flag(key: &str, value: &str) -> Result<bool, Problem> {
    value.parse().map_err(|_| bad_value(key, value, "true or false"))
}

fn parse_direction(value: &str) -> Result<Direction, Problem> {
    match value {
        "forwards" | "forward" => Ok(Direction::Forwards),
        "backwards" | "backward" => Ok(Direction::Backwards),
        _ => Err(bad_value("direction", value, "forwards or backwards")),
    }
}

/// RFC 3339, where the seconds, the offset (UTC) or the whole time of day may be left out.
pub fn parse_time(key: &str, value: &str) -> Result<Timestamp, Problem> {
    // A query string turns an offset's plus sign into a space, unless it is escaped.
    let with_plus =
        || value.rsplit_once(' ').and_then(|(time, offset)| format!("{time}+{offset}").parse().ok());
    // A named zone with no offset would be dropped by this parse.
    let in_utc =
        || Offset::UTC.to_timestamp(value.parse::<DateTime>().ok().filter(|_| !value.contains('['))?).ok();
    let time = value.parse().ok().or_else(with_plus).or_else(in_utc);
    time.ok_or_else(|| bad_value(key, value, "a time such as 2027-01-02T10:00:00Z, before 9999-12-30"))
}

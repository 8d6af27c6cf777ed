//! The route for process analysis.

use annals_analytics::process::{MOST_PATHS, ProcessQuery};
use annals_store::Selector;
use axum::response::Response;
use http::{HeaderMap, Uri};

use crate::query::Parameters;
use crate::read::accepts;
use crate::{As, Problem, json};

const SVG: &str = "image/svg+xml";
const USUAL_VARIANTS: u64 = 1000;

/// Analyse a process
///
/// A case is the events of one correlation id, or of one stream where they have none. An activity is an event's type.
#[utoipa::path(get, path = "/v1/process", operation_id = "analyse_process",
    params(
        ("category" = Option<Vec<String>>, Query), ("type" = Option<Vec<String>>, Query), ("tag" = Option<Vec<String>>, Query),
        ("since" = Option<String>, Query), ("until" = Option<String>, Query),
        ("case" = Option<String>, Query, description = "`correlation` or `stream`"),
        ("variants" = Option<u64>, Query, description = "How many of the commonest to list. The default is 1000."),
        ("format" = Option<String>, Query, description = "`json` or `svg`, in place of `Accept`"),
        ("paths" = Option<u64>, Query, description = "How many of the commonest a map shows"),
    ),
    responses((status = 200, description = "Counts, `durations`, `edges` by total wait, and `variant_counts`; or a map",
        content((Object = "application/json"), ("image/svg+xml")))),
)]
pub async fn show(As(session): As, uri: Uri, headers: HeaderMap) -> Result<Response, Problem> {
    let known = ["category", "type", "tag", "since", "until", "case", "variants", "format", "paths"];
    let given = Parameters::among(&uri, &known)?;
    let [categories, types, tags] =
        ["category", "type", "tag"].map(|key| given.all(key).map(String::from).collect());
    let is_second = |key, choices: [&str; 2]| {
        given.get(key, choices.join(" or "), |value| choices.contains(&value).then(|| value == choices[1]))
    };
    let is_map = is_second("format", ["json", "svg"])?.unwrap_or_else(|| accepts(&headers, SVG));
    let paths = given.count("paths", MOST_PATHS as u64)?.map(|paths| paths as usize);
    let query = ProcessQuery {
        selector: Selector { categories, types, tags, ..Selector::default() },
        since: given.time("since")?,
        until: given.time("until")?,
        by_stream: is_second("case", ["correlation", "stream"])?.unwrap_or(false),
        variants: given.whole("variants")?.unwrap_or(if is_map { 0 } else { USUAL_VARIANTS }) as usize,
    };
    let process = session.process(query).await?;
    Ok(match is_map {
        true => json::typed(SVG, session.analysis()?.0.draw(process, paths).await?.into()),
        false => json::response(&process),
    })
}

//! Lays a process out as a map: activities as boxes from top to bottom, and paths as arrows as wide as they are common.

use foldhash::HashMap;
use layout::adt::dag::NodeHandle;
use layout::core::base::Orientation;
use layout::core::color::Color;
use layout::core::format::{ClipHandle, RenderBackend};
use layout::core::geometry::Point;
use layout::core::style::StyleAttr;
use layout::std_shapes::shapes::{Arrow, Element, ShapeKind};
use layout::topo::layout::VisualGraph;

use super::paths::{self, Path, Place};
use super::svg::{self, Curve, Svg};
use super::{Activity, Process};
use crate::spell_wait;

const LINE_CHARS: usize = 24;
const NAME_LINES: usize = 3;
const END_SIZE: f64 = 44.0;
/// The layout takes each character to be as wide as the font is high, so it is told of a smaller one.
const LABEL_FONT: usize = 8;

/// Takes the curves and the places for labels that the layout gives out, by the number of their path.
#[derive(Default)]
struct Pen {
    curves: Vec<(usize, Curve)>,
    labels: HashMap<usize, Point>,
}

pub(super) fn draw(process: &Process, wanted: Option<usize>) -> String {
    let (paths, mut svg) = (paths::pick(process, wanted), Svg::default());
    let mut graph = VisualGraph::new(Orientation::TopToBottom);
    let mut nodes = Vec::<(Place, NodeHandle)>::new();
    // The layout turns round each arrow that would close a ring, and in this order those are the rarest.
    for (number, path) in paths.iter().enumerate() {
        let [from, to] = [path.from, path.to].map(|place| {
            nodes.iter().find(|(other, _)| *other == place).map(|(_, node)| *node).unwrap_or_else(|| {
                let node = graph.add_node(element(place));
                nodes.push((place, node));
                node
            })
        });
        // Only a style comes back with a curve, and only a text with a label, so each carries the path's number.
        let room = label(path).lines().map(|line| format!("{number:<0$}", line.len())).collect::<Vec<_>>();
        let mut arrow = Arrow::simple(&room.join("\n"));
        arrow.look = StyleAttr::new(Color::transparent(), number, None, 0, LABEL_FONT);
        graph.add_edge(arrow, from, to);
    }
    let mut pen = Pen::default();
    if !paths.is_empty() {
        graph.do_it(false, false, false, &mut pen);
    }
    for (number, curve) in pen.curves {
        let (path, beside) = (&paths[number], pen.labels[&number]);
        // The layout has a label beside its line, where it can seem to belong to the next.
        let passes = curve.points[1..curve.points.len() - 1].iter().map(|(_, point)| *point);
        let on_line =
            passes.min_by(|one, other| one.distance_to(beside).total_cmp(&other.distance_to(beside)));
        svg.label(on_line.filter(|_| path.from != path.to).unwrap_or(beside), &label(path), class(path));
        svg.arrow(curve, class(path), path.count as f64 / paths[0].count as f64, &hint(path));
    }

    let shown = nodes.iter().filter(|(place, _)| matches!(place, Place::Activity(_))).count();
    let activities: HashMap<_, _> = process.activity_counts.iter().map(|it| (&*it.activity, it)).collect();
    for (place, node) in nodes {
        let (middle, size) = (graph.pos(node).center(), graph.pos(node).size(false));
        match place {
            Place::Start => svg.end(middle, size, "start"),
            Place::End => svg.end(middle, size, "end"),
            Place::Activity(name) => {
                let Activity { count, .. } = activities[name];
                let weight = *count as f64 / process.activity_counts[0].count as f64;
                svg.activity(middle, size, &lines(name), &grouped(*count), weight, name);
            }
        }
    }
    svg.finish(&caption(process, &paths, shown))
}

fn element(place: Place) -> Element {
    let (shape, size) = match place {
        Place::Activity(name) => (ShapeKind::new_box(""), svg::activity_size(&lines(name))),
        Place::Start | Place::End => (ShapeKind::new_circle(""), Point::splat(END_SIZE)),
    };
    Element::create(shape, StyleAttr::simple(), Orientation::LeftToRight, size)
}

fn label(path: &Path) -> String {
    let count = grouped(path.count);
    let rank = path.bottleneck.map(|rank| format!("#{rank}\n")).unwrap_or_default();
    path.edge.map_or(count.clone(), |edge| format!("{rank}{count}\n{}", spell_wait(edge.waits.mean_seconds)))
}

fn hint(path: &Path) -> String {
    let Some(edge) = path.edge else { return format!("{} cases", grouped(path.count)) };
    let [mean, median, p95, total] = [
        edge.waits.mean_seconds,
        edge.waits.median_seconds,
        edge.waits.p95_seconds,
        edge.waits.total_seconds,
    ]
    .map(spell_wait);
    let (from, to, count) = (&edge.from, &edge.to, grouped(edge.count));
    format!(
        "{from} → {to}: {count} times. Mean wait {mean}, median {median}, 95th percentile {p95}, total {total}."
    )
}

fn caption(process: &Process, paths: &[Path], activities: usize) -> Vec<String> {
    let Some(durations) = process.durations else { return vec!["There are no such events".to_owned()] };
    let [cases, events, variants] = [process.cases, process.events, process.variants].map(grouped);
    let shown: Vec<_> = paths.iter().filter_map(|path| path.edge).collect();
    let (carried, steps) = (shown.iter().map(|edge| edge.count).sum::<u64>(), process.events - process.cases);
    let share = (100 * carried).checked_div(steps).unwrap_or(100);
    vec![
        format!(
            "Cases: {cases} · Events: {events} · Variants: {variants} · Median case: {}",
            spell_wait(durations.median_seconds)
        ),
        format!(
            "Shown: {activities} of {} activities and {} of {} paths, with {share}% of all steps.",
            process.activities,
            shown.len(),
            grouped(process.edges.len() as u64)
        ),
        "Each path has its count and mean wait. The red ones have the longest total waits.".to_owned(),
    ]
}

/// Breaks a name after spaces and dots where it can. The tooltip has all of it.
fn lines(name: &str) -> Vec<String> {
    let mut lines = vec![String::new()];
    for word in name.split_inclusive([' ', '.', '_']) {
        for part in word.chars().collect::<Vec<_>>().chunks(LINE_CHARS + 8) {
            let line = lines.last_mut().expect("it starts with one");
            if line.is_empty() || line.chars().count() + part.len() <= LINE_CHARS {
                line.extend(part);
            } else {
                lines.push(part.iter().collect());
            }
        }
    }
    if lines.len() > NAME_LINES {
        lines.truncate(NAME_LINES);
        lines[NAME_LINES - 1].push('…');
    }
    lines
}

/// With commas between the thousands.
fn grouped(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}

impl RenderBackend for Pen {
    fn draw_arrow(
        &mut self,
        curve: &[(Point, Point)],
        _: bool,
        (is_reversed, _): (bool, bool),
        look: &StyleAttr,
        _: Option<String>,
        _: &str,
    ) {
        self.curves.push((look.line_width, Curve { points: curve.to_vec(), is_reversed }));
    }

    fn draw_text(&mut self, middle: Point, text: &str, _: &StyleAttr) {
        if let Some(Ok(number)) = text.split_whitespace().next().map(str::parse) {
            self.labels.insert(number, middle);
        }
    }

    fn draw_rect(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>, _: Option<ClipHandle>) {}

    fn draw_line(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}

    fn draw_circle(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}

    fn create_clip(&mut self, _: Point, _: Point, _: usize) -> ClipHandle {
        0
    }
}

fn class(path: &Path) -> &'static str {
    match path {
        Path { bottleneck: Some(_), .. } => "slow",
        Path { edge: Some(_), .. } => "path",
        Path { edge: None, .. } => "rim",
    }
}

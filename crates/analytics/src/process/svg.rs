//! The shapes of a map, as SVG that stands alone.

use layout::core::geometry::Point;

const MARGIN: f64 = 24.0;
const LINE: f64 = 16.0;
/// A generous width for a character of an activity's name.
const CHARACTER: f64 = 7.6;
const CAPTION_WIDTH: f64 = 560.0;
const STYLE: &str = "text{font:12px system-ui,'Liberation Sans',Arial,sans-serif;fill:#1d2733;text-anchor:middle}\
    .name{font-size:13px;font-weight:600}.caption{text-anchor:start;fill:#55626f}.title{font-size:14px;font-weight:600;fill:#1d2733}\
    rect.activity{stroke:#3d6a99}circle{fill:#eef1f4;stroke:#7b8794}g>path{fill:none}\
    .path path{stroke:#55687c}.slow path{stroke:#c8372d}.rim path{stroke:#9aa5b1;stroke-dasharray:5 4}\
    .path .head{fill:#55687c}.slow .head{fill:#c8372d}.rim .head{fill:#9aa5b1}\
    .tag{fill:#fff}.slow text{fill:#b02a21;font-weight:600}.rim text{fill:#66727f}";

#[derive(Default)]
pub(super) struct Svg {
    /// From the back to the front.
    arrows: String,
    labels: String,
    places: String,
    /// The corners of all that has been drawn.
    extent: Option<(Point, Point)>,
}

pub(super) struct Curve {
    /// The start and its control point, and then each further point after its own.
    pub points: Vec<(Point, Point)>,
    /// Its head is at the start.
    pub is_reversed: bool,
}

pub(super) fn activity_size(lines: &[String]) -> Point {
    Point::new(
        width(lines.iter().map(String::as_str)).max(72.0) + 24.0,
        LINE * (lines.len() + 1) as f64 + 14.0,
    )
}

fn width<'a>(lines: impl Iterator<Item = &'a str>) -> f64 {
    // The scripts of East Asia start here, and their characters are twice as wide.
    let columns = |line: &str| line.chars().map(|c| 1 + usize::from(c >= '\u{2e80}')).sum::<usize>();
    CHARACTER * lines.map(columns).max().unwrap_or(0) as f64
}

impl Svg {
    /// `weight` is from 0 to 1.
    pub fn activity(
        &mut self,
        middle: Point,
        size: Point,
        name: &[String],
        count: &str,
        weight: f64,
        hint: &str,
    ) {
        let (Point { x, y }, Point { x: width, y: height }) = (self.cover(middle, size), size);
        let [red, green, blue] = [(244.0, 190.0), (248.0, 215.0), (253.0, 242.0)]
            .map(|(rare, common): (f64, f64)| (rare + (common - rare) * weight.sqrt()) as u8);
        self.places += &format!(
            r#"<g><title>{}</title><rect class="activity" x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" rx="7" fill="rgb({red},{green},{blue})"/>"#,
            escaped(hint)
        );
        let lines = name.iter().map(|line| ("name", line.trim())).chain([("count", count)]);
        self.places += &(rows(middle, lines.collect()) + "</g>\n");
    }

    pub fn end(&mut self, middle: Point, size: Point, name: &str) {
        self.cover(middle, size);
        self.places +=
            &format!(r#"<circle cx="{:.1}" cy="{:.1}" r="{}"/>"#, middle.x, middle.y, size.x / 2.0);
        self.places += &(rows(middle, vec![("count", name)]) + "\n");
    }

    pub fn label(&mut self, middle: Point, text: &str, class: &str) {
        let size = Point::new(width(text.lines()), LINE * text.lines().count() as f64);
        let (Point { x, y }, text) = (self.cover(middle, size), text.lines().map(|line| ("count", line)));
        self.labels += &format!(
            r#"<g class="{class}"><rect class="tag" x="{x:.1}" y="{y:.1}" width="{:.1}" height="{}" rx="4"/>{}</g>"#,
            size.x,
            size.y,
            rows(middle, text.collect())
        );
    }

    pub fn arrow(&mut self, curve: Curve, class: &str, weight: f64, hint: &str) {
        let Curve { points: mut curve, is_reversed } = curve;
        let (thickness, last) = (1.0 + 4.5 * weight.sqrt(), curve.len() - 1);
        let (tip, control) = match (&mut curve[..], is_reversed) {
            ([(tip, control), ..], true) | ([.., (control, tip)], false) => (tip, control),
            ([], _) => return,
        };
        // The line stops where the head begins, so that a thick one does not blunt it.
        let back = control.sub(*tip).scale((6.0 + 1.4 * thickness) / control.distance_to(*tip).max(1.0));
        let (base, side) = (tip.add(back), Point::new(-back.y, back.x).scale(0.5));
        let head = [*tip, base.add(side), base.sub(side)].map(spelt).join(" ");
        (*tip, *control) = (base, control.add(back));

        let mut line = format!("M{} C{}", spelt(curve[0].0), spelt(curve[0].1));
        for (n, (control, point)) in curve.iter().enumerate().skip(1) {
            line += &format!(" {} {}{}", spelt(*control), spelt(*point), if n < last { " S" } else { "" });
            self.cover(*point, Point::splat(LINE));
        }
        self.arrows += &format!(
            r#"<g class="{class}"><title>{}</title><path d="{line}" stroke-width="{thickness:.1}"/><polygon class="head" points="{head}"/></g>"#,
            escaped(hint)
        );
        self.arrows.push('\n');
    }

    /// Returns the top left corner.
    fn cover(&mut self, middle: Point, size: Point) -> Point {
        let (low, high) = (middle.sub(size.scale(0.5)), middle.add(size.scale(0.5)));
        let (least, most) = self.extent.get_or_insert((low, high));
        *least = Point::new(least.x.min(low.x), least.y.min(low.y));
        *most = Point::new(most.x.max(high.x), most.y.max(high.y));
        low
    }

    pub fn finish(self, caption: &[String]) -> String {
        let (low, high) = self.extent.unwrap_or((Point::zero(), Point::zero()));
        let (size, top) = (high.sub(low), 1.5 * MARGIN + 1.2 * LINE * caption.len() as f64);
        let (width, height) =
            ((size.x.max(CAPTION_WIDTH) + 2.0 * MARGIN).ceil(), (top + size.y + MARGIN).ceil());
        let shift = spelt(Point::new((width - size.x) / 2.0, top).sub(low));
        let line = |(n, text): (usize, &String)| {
            let (y, class) = (MARGIN + 1.2 * LINE * (n as f64 + 0.5), if n == 0 { " title" } else { "" });
            format!(r#"<text class="caption{class}" x="{MARGIN}" y="{y:.1}">{}</text>"#, escaped(text))
        };
        let (caption, Self { arrows, labels, places, .. }) =
            (String::from_iter(caption.iter().enumerate().map(line)), self);
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" role=\"img\" aria-label=\"Process map\">\n\
             <style>{STYLE}</style>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{caption}\n\
             <g transform=\"translate({shift})\">\n{arrows}{labels}\n{places}</g>\n</svg>\n"
        )
    }
}

/// Lines of text, each with its class, around `middle`.
fn rows(middle: Point, lines: Vec<(&str, &str)>) -> String {
    let first = middle.y - LINE * (lines.len() as f64 - 1.0) / 2.0 + 4.0;
    let row = |(n, (class, text)): (usize, (&str, &str))| {
        let (x, y) = (middle.x, first + LINE * n as f64);
        format!(r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{}</text>"#, escaped(text))
    };
    lines.into_iter().enumerate().map(row).collect()
}

fn spelt(Point { x, y }: Point) -> String {
    format!("{x:.1},{y:.1}")
}

/// For an element's content. XML has no way to write most control characters.
fn escaped(text: &str) -> String {
    let is_forbidden = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(is_forbidden, "\u{fffd}")
}

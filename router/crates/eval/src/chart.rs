//! Draws the HTML report's line charts of recall as inline SVG.

use maud::{Markup, html};

const WIDTH: f64 = 460.0;
const HEIGHT: f64 = 270.0;
const LEFT: f64 = 40.0;
const RIGHT: f64 = 24.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 42.0;

/// One line of a chart.
pub struct Series<'a> {
    /// The line's label in the legend, which is also its CSS class.
    pub name: &'a str,
    pub points: Vec<(f64, f64)>,
}

/// Draws recall, from 0 to 1, against an x axis that has at most five round steps.
pub fn recall_chart(title: &str, x_label: &str, series: &[Series]) -> Markup {
    let highest = series.iter().flat_map(|series| &series.points).map(|(x, _)| *x).fold(1.0, f64::max);
    let magnitude = 10f64.powf((highest / 5.0).log10().floor());
    let mut steps = [1.0, 2.0, 5.0, 10.0].into_iter().map(|factor| factor * magnitude);
    let step = steps.find(|step| highest / step <= 5.0).unwrap_or(magnitude);
    let ticks = (highest / step).ceil();
    let x = |value: f64| (LEFT + value / (ticks * step) * (WIDTH - LEFT - RIGHT)).round();
    let y = |value: f64| (TOP + (1.0 - value) * (HEIGHT - TOP - BOTTOM)).round();
    html! {
        figure {
            figcaption { (title) @for series in series { span .key.(series.name) { (series.name) } } }
            svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) role="img" aria-label=(title) {
                @for level in [0.0, 0.2, 0.4, 0.6, 0.8, 1.0] {
                    line x1=(LEFT) x2=(WIDTH - RIGHT) y1=(y(level)) y2=(y(level)) {}
                    text x=(LEFT - 8.0) y=(y(level) + 4.0) text-anchor="end" { (format!("{level:.1}")) }
                }
                @for tick in (0..=ticks as usize).map(|tick| tick as f64 * step) {
                    text x=(x(tick)) y=(HEIGHT - BOTTOM + 16.0) text-anchor="middle" { (tick) }
                }
                text x=(WIDTH / 2.0) y=(HEIGHT - 6.0) text-anchor="middle" { (x_label) }
                @for series in series {
                    g .(series.name) {
                        polyline points=(series.points.iter().map(|(a, b)| format!("{},{} ", x(*a), y(*b))).collect::<String>()) {}
                        @for (a, b) in &series.points {
                            circle cx=(x(*a)) cy=(y(*b)) r="2.5" { title { (format!("{}: {b:.3} at {a:.0}", series.name)) } }
                        }
                    }
                }
            }
        }
    }
}

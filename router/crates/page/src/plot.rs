//! Draws the Activity screen's plots over time as inline SVG.

use maud::{Markup, html};

use super::view::number;

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 150.0;
const LEFT: f64 = 44.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = HEIGHT - 20.0;

/// The time axis of a plot.
pub struct Plot {
    /// The start of the first period, in milliseconds since the Unix epoch.
    pub since: i64,
    /// The length of one period, in milliseconds.
    pub period: i64,
}

/// Returns the top value of a plot's vertical axis: a round, even number that is at least `highest`.
fn axis_top(highest: i64) -> i64 {
    let magnitude = 10i64.pow(highest.max(1).ilog10());
    let mut rounds = [1, 2, 4, 6, 8, 10].into_iter().map(|factor| magnitude.saturating_mul(factor));
    rounds.find(|round| *round >= highest.max(2)).unwrap_or(highest)
}

/// Formats a number for an axis label, as in 1.5k or 20M.
fn short(value: i64) -> String {
    let unit = [(1e9, "B"), (1e6, "M"), (1e3, "k")].into_iter().find(|(size, _)| value as f64 >= *size);
    unit.map_or(value.to_string(), |(size, letter)| format!("{}{letter}", value as f64 / size))
}

/// Returns the SVG y coordinate of `value` on an axis whose top value is `top`.
fn y(value: i64, top: i64) -> f64 {
    (10.0 * (BOTTOM - (BOTTOM - TOP) * value as f64 / top as f64)).round() / 10.0
}

/// Returns the SVG x coordinate at which the period with this `index` starts.
fn x(index: usize, periods: usize) -> f64 {
    (10.0 * (LEFT + (WIDTH - LEFT) * index as f64 / periods as f64)).round() / 10.0
}

impl Plot {
    /// Draws a stacked bar for each period. Each of the `series` has a label and a CSS class.
    pub fn bars<const N: usize>(
        &self,
        title: &str,
        periods: &[[i64; N]],
        series: [(&str, &str); N],
    ) -> Markup {
        let top = axis_top(periods.iter().map(|counts| counts.iter().sum()).max().unwrap_or(0));
        let bars = html! {
            @for (index, counts) in periods.iter().enumerate() {
                @for (n, (label, class)) in series.iter().enumerate().filter(|(n, _)| counts[*n] > 0) {
                    @let below: i64 = counts[..n].iter().sum();
                    @let (high, low) = (y(below + counts[n], top), y(below, top));
                    rect.(class) x=(x(index, periods.len())) y=(high) width=(format!("{:.1}", 0.8 * (x(1, periods.len()) - LEFT)))
                        height=(format!("{:.1}", (low - high).max(0.5))) { title { (label) " " (number(counts[n])) } }
                }
            }
        };
        self.frame(title, top, periods.len(), bars)
    }

    /// Draws an area chart. Each of the `values` is plotted at the end of its period.
    pub fn area(&self, title: &str, values: &[i64]) -> Markup {
        let top = axis_top(values.iter().copied().max().unwrap_or(0));
        let point = |(index, value): (usize, &i64)| format!("{},{} ", x(index, values.len()), y(*value, top));
        let line: String = [0].iter().chain(values).enumerate().map(point).collect();
        let area = html! { polygon points={ (line) (WIDTH) "," (BOTTOM) } {} polyline points=(line) {} };
        self.frame(title, top, values.len(), area)
    }

    /// Draws the grid lines and the axis labels around `marks`. The script fills in the time labels.
    fn frame(&self, title: &str, top: i64, periods: usize, marks: Markup) -> Markup {
        html! {
            svg.plot viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(title) {
                @for level in [0, top / 2, top] {
                    line x1=(LEFT) x2=(WIDTH) y1=(y(level, top)) y2=(y(level, top)) {}
                    text x=(LEFT - 6.0) y=(y(level, top) + 4.0) text-anchor="end" { (short(level)) }
                }
                @for (index, anchor) in [(0, "start"), (periods / 2, "middle"), (periods, "end")] {
                    text x=(x(index, periods)) y=(HEIGHT - 4.0) text-anchor=(anchor) data-time=(self.since + index as i64 * self.period) {}
                }
                (marks)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::axis_top;

    proptest! {
        #[test]
        fn an_axis_top_is_even_and_between_the_highest_value_and_its_double(highest in prop_oneof![0..30i64, 0..1i64 << 50]) {
            let top = axis_top(highest);
            prop_assert!(top >= highest && top % 2 == 0 && top <= 2 * highest.max(1));
        }
    }
}

//! SVG sparklines of the last hour's samples.

use maud::{Html, html};
use sluis_core::value::time::Timestamp;

const WIDTH: u64 = 240;
const HEIGHT: u64 = 44;

/// Renders `points` as a sparkline. The y axis ends at the larger of `min_y_range` and the maximum
/// value.
pub fn render_sparkline(label: &str, points: &[(Timestamp, u64)], min_y_range: u64) -> Html {
    let (Some((first, _)), Some((last, _))) = (points.first(), points.last()) else {
        return html! {};
    };
    let max_value = points.iter().map(|(_, value)| *value).max().unwrap_or(0);
    let y_range = u128::from(max_value.max(min_y_range).max(1));
    let duration_millis = last.duration_since(*first).as_millis().max(1);
    let scale_y =
        |value: u64| u128::from(HEIGHT - 2) - u128::from(value) * u128::from(HEIGHT - 4) / y_range;
    let format_point = |(timestamp, value): &(Timestamp, u64)| {
        format!(
            "{},{} ",
            timestamp.duration_since(*first).as_millis() * u128::from(WIDTH) / duration_millis,
            scale_y(*value)
        )
    };
    let coordinates: String = points
        .iter()
        .map(format_point)
        .chain([format!("{WIDTH},{}", scale_y(points[points.len() - 1].1))])
        .collect();
    html! {
        svg.spark viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" {
            title { (label) ": at most " (max_value) " in the last " (super::layout::format_duration_short(last.duration_since(*first))) }
            polygon points={ "0," (HEIGHT) " " (coordinates) " " (WIDTH) "," (HEIGHT) } {}
            polyline points=(coordinates) {}
        }
    }
}

//! The plot: how many times as fast as MPI each series is, by size, with a panel for each place.

use std::error::Error;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::results::{Results, Series, size};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn Error>>;

const WIDTH: u32 = 920;
const HEADING_HEIGHT: u32 = 76;
const PANEL_HEIGHT: u32 = 340;
const INK: RGBColor = RGBColor(36, 41, 47);
const GRID: RGBColor = RGBColor(226, 229, 233);
const MPI: RGBColor = RGBColor(110, 118, 129);
/// These stay apart under the common kinds of colour blindness.
const COLOURS: [RGBColor; 3] = [RGBColor(0, 90, 181), RGBColor(230, 159, 0), RGBColor(0, 158, 115)];

fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

/// Each name of a series, with its colour in every panel.
fn legend(results: &Results) -> Vec<(&str, RGBColor)> {
    let mut names = Vec::new();
    for series in &results.series {
        if !names.contains(&series.name.as_str()) {
            names.push(series.name.as_str());
        }
    }
    names.into_iter().zip(COLOURS.into_iter().cycle()).collect()
}

fn heading(area: &Area, results: &Results) -> Drawn {
    let title = format!("Speed of an exchange over MPI's: two PEs, on {}. Higher is faster.", results.device());
    area.draw_text(&title, &font(21), (20, 16))?;
    let mut x = 20;
    for (name, colour) in legend(results).into_iter().chain([("MPI", MPI)]) {
        area.draw(&Rectangle::new([(x, 55), (x + 22, 59)], colour.filled()))?;
        area.draw_text(name, &font(18).pos(Pos::new(HPos::Left, VPos::Center)), (x + 30, 57))?;
        x += 64 + 8 * name.len() as i32;
    }
    Ok(())
}

/// Sizes are drawn by their logarithm. `top` is the highest gain that the axis shows.
fn panel(area: &Area, results: &Results, place: &[&Series], top: f64) -> Drawn {
    let powers: Vec<_> = place[0].gains().map(|(bytes, _)| bytes.ilog2() as i32).collect();
    let (first, last) = (powers[0] - 1, powers[powers.len() - 1] + 1);
    let mut chart = ChartBuilder::on(area)
        .caption(&place[0].place, font(19))
        .margin(12)
        .x_label_area_size(26)
        .y_label_area_size(40)
        .build_cartesian_2d((first..last).with_key_points(powers), 0.0..top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(GRID)
        .label_style(font(14))
        .y_labels(top as usize + 1)
        .x_label_formatter(&|&power| size(1 << power))
        .y_label_formatter(&|gain| format!("{gain:.0}x"))
        .draw()?;
    chart.draw_series(LineSeries::new([(first, 1.0), (last, 1.0)], MPI.stroke_width(2)))?;
    for (name, colour) in legend(results) {
        for series in place.iter().filter(|series| series.name == name) {
            let points = series.gains().map(|(bytes, gain)| (bytes.ilog2() as i32, gain));
            chart.draw_series(LineSeries::new(points, colour.filled().stroke_width(2)).point_size(3))?;
        }
    }
    Ok(())
}

pub fn draw(results: &Results) -> Result<String, Box<dyn Error>> {
    let places = results.places();
    let highest = results.series.iter().flat_map(Series::gains).fold(1.0, |highest, (_, gain)| gain.max(highest));
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (WIDTH, HEADING_HEIGHT + PANEL_HEIGHT)).into_drawing_area();
        // Its own background keeps the plot legible on light and on dark pages.
        page.fill(&WHITE)?;
        let (top, panels) = page.split_vertically(HEADING_HEIGHT);
        heading(&top, results)?;
        for (area, place) in panels.split_evenly((1, places.len())).iter().zip(&places) {
            panel(area, results, place, highest.floor() + 1.0)?;
        }
        page.present()?;
    }
    Ok(svg)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_place_has_a_panel_and_labels_stay_text() {
        let lines = "point\t<i>\t<b>&\t8\t2\t1e-6\npoint\tOn TCP\t<b>&\t4096\t0.9\t1e-5";
        let svg = draw(&Results::parse(lines).unwrap()).unwrap();
        assert!(["&lt;i&gt;", "On TCP", "8 B", "4 KiB"].iter().all(|text| svg.contains(text)), "{svg}");
        assert!(!svg.contains("<i>") && !svg.contains("<b>"), "{svg}");
    }
}

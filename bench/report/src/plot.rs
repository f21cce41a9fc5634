//! The plot: each way's speed over staging, as lines over sizes and as bars for the whole programs.

use std::error::Error;
use std::ops::Range;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::results::{Case, Results, Way, figure, size};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn Error>>;

const WIDTH: u32 = 880;
const HEADING_HEIGHT: u32 = 76;
const ROW_HEIGHT: u32 = 300;
const INK: RGBColor = RGBColor(36, 41, 47);
const GRID: RGBColor = RGBColor(226, 229, 233);
/// The labels of more would run into each other.
const CASES_IN_A_ROW: usize = 4;

const STAGED: RGBColor = RGBColor(110, 118, 129);

/// These stay apart under the common kinds of colour blindness.
fn colour(way: Way) -> RGBColor {
    match way {
        Way::Staged => STAGED,
        Way::Mpi => RGBColor(230, 159, 0),
        Way::Poc => RGBColor(0, 158, 115),
        Way::Symmap => RGBColor(0, 90, 181),
    }
}

fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

/// Gains are drawn by their logarithm, so that half as fast and twice as fast lie equally far from staging.
fn height(case: &Case, way: Way) -> Option<f64> {
    case.gain(way).map(f64::log2)
}

/// From one whole power of two to another, with staging inside, and `margin` beyond the extremes.
fn heights(cases: &[&Case], margin: f64) -> Range<f64> {
    let all = cases.iter().flat_map(|case| Way::DIRECT.map(|way| height(case, way))).flatten();
    let (low, high) = all.fold((0.0, 0.0), |(low, high), value| (value.min(low), value.max(high)));
    (low - margin).floor()..(high + margin).ceil()
}

fn gain_label(height: &f64) -> String {
    match *height {
        height if height.fract() != 0.0 => String::new(),
        height if height < 0.0 => format!("1/{}x", (-height).exp2()),
        height => format!("{}x", height.exp2()),
    }
}

fn bar_label(gain: f64) -> String {
    if gain < 1.0 { format!("{gain:.2}") } else { figure(gain) }
}

fn heading(area: &Area, results: &Results) -> Drawn {
    let title = format!("Speed over staging through the host: two PEs, on {}. Higher is faster.", results.device());
    area.draw_text(&title, &font(20), (20, 16))?;
    for (way, x) in Way::DIRECT.into_iter().chain([Way::Staged]).zip((20..).step_by(130)) {
        area.draw(&Rectangle::new([(x, 54), (x + 22, 60)], colour(way).filled()))?;
        area.draw_text(way.title(), &font(17).pos(Pos::new(HPos::Left, VPos::Center)), (x + 30, 57))?;
    }
    Ok(())
}

fn over_sizes(area: &Area, cases: &[&Case]) -> Drawn {
    let place = |case: &Case| case.bytes().and_then(u64::checked_ilog2).map_or(0, |power| power as i32);
    let end = cases.iter().map(|case| place(case)).max().unwrap_or(0).max(1);
    let range = heights(cases, 0.05);
    let mut chart = ChartBuilder::on(area)
        .caption(cases[0].title(), font(18))
        .margin(12)
        .margin_right(28)
        .x_label_area_size(26)
        .y_label_area_size(50)
        .build_cartesian_2d((0..end).with_key_points((0..=end).step_by(4).collect()), range.clone())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(GRID)
        .label_style(font(15))
        .y_labels((range.end - range.start) as usize + 1)
        .x_label_formatter(&|&power| size(1 << power))
        .y_label_formatter(&gain_label)
        .draw()?;
    chart.draw_series(LineSeries::new([(0, 0.0), (end, 0.0)], STAGED.stroke_width(2)))?;
    for way in Way::DIRECT {
        let points = cases.iter().filter_map(|case| Some((place(case), height(case, way)?)));
        chart.draw_series(LineSeries::new(points, colour(way).filled().stroke_width(2)).point_size(3))?;
    }
    Ok(())
}

fn programs(area: &Area, cases: &[&Case]) -> Drawn {
    const BAR: f64 = 0.26;
    let (end, range) = (cases.len() as f64, heights(cases, 0.6));
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .margin_right(28)
        .x_label_area_size(44)
        .y_label_area_size(50)
        .build_cartesian_2d(0.0..end, range.clone())?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .disable_x_axis()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(GRID)
        .label_style(font(15))
        .y_labels((range.end - range.start) as usize + 1)
        .y_label_formatter(&gain_label)
        .draw()?;
    let text = |text: &str, at: (f64, f64), down: i32, size: u32| {
        let style = font(size).pos(Pos::new(HPos::Center, VPos::Center));
        chart.plotting_area().draw(&(EmptyElement::at(at) + Text::new(text.to_string(), (0, down), style)))
    };
    for (index, case) in cases.iter().enumerate() {
        let centre = index as f64 + 0.5;
        text(case.title(), (centre, range.start), 16, 17)?;
        text(&case.label, (centre, range.start), 34, 15)?;
        for (way, x) in Way::DIRECT.into_iter().zip([centre - BAR, centre, centre + BAR]) {
            let Some(top) = height(case, way) else { continue };
            let corners = [(x - 0.46 * BAR, 0.0), (x + 0.46 * BAR, top)];
            chart.plotting_area().draw(&Rectangle::new(corners, colour(way).filled()))?;
            text(&bar_label(top.exp2()), (x, top.max(0.0)), -10, 15)?;
        }
    }
    chart.draw_series(LineSeries::new([(0.0, 0.0), (end, 0.0)], STAGED.stroke_width(2)))?;
    Ok(())
}

pub fn draw(results: &Results) -> Result<String, Box<dyn Error>> {
    let (sized, whole): (Vec<&Case>, Vec<&Case>) = results.cases.iter().partition(|case| case.bytes().is_some());
    let sweeps: Vec<_> = sized.chunk_by(|a, b| a.example == b.example).collect();
    let height_of = |is_empty: bool| if is_empty { 0 } else { ROW_HEIGHT };
    let (upper, lower) = (height_of(sweeps.is_empty()), ROW_HEIGHT * whole.len().div_ceil(CASES_IN_A_ROW) as u32);

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (WIDTH, HEADING_HEIGHT + upper + lower)).into_drawing_area();
        // Its own background keeps the plot legible on light and on dark pages.
        page.fill(&WHITE)?;
        let (top, rest) = page.split_vertically(HEADING_HEIGHT);
        let (lines, bars) = rest.split_vertically(upper);
        heading(&top, results)?;
        for (area, cases) in lines.split_evenly((1, sweeps.len().max(1))).iter().zip(sweeps) {
            over_sizes(area, cases)?;
        }
        let rows = whole.chunks(CASES_IN_A_ROW);
        for (area, cases) in bars.split_evenly((rows.len().max(1), 1)).iter().zip(rows) {
            programs(area, cases)?;
        }
        page.present()?;
    }
    Ok(svg)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_stay_text_and_either_row_may_be_absent() {
        for label in ["<b>&", "1 B"] {
            let lines = format!("time\t<i>\t{label}\tstaged\t2\ntime\t<i>\t{label}\tsymmap\t1");
            let svg = draw(&Results::parse(&lines).unwrap()).unwrap();
            assert!(svg.contains("&lt;i&gt;") && !svg.contains("<i>") && !svg.contains("<b>"), "{svg}");
        }
    }
}

//! Draws one ranking as a bar chart: a row for each layout, with its tier, its 95% interval and its
//! speed against the baseline. Layouts of one tier are not clearly different.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. The *baseline* is the
//! entry that the others are compared with. A *metric* is the quantity that a chart shows, such as
//! time or requests.
//!
//! A *tier* is a numbered group of entries, and tier 1 is the fastest. Tiers need *paired* times,
//! which come from entries that took turns in the rounds of one run. The *current* layout is the
//! one that the user's data has now.

use plotters::style::text_anchor::HPos;

use super::canvas::{Canvas, MARGIN};
use super::palette::{BAND, BLUE, INK, ORANGE, QUIET};
use super::rows::{Frame, best};
use super::scale::{Scale, axes};
use super::symbol::Outline;
use super::words::Font;
use super::{Chart, Metric, Options, caption};
use crate::rank::{Entry, Ranking};
use crate::stats::Ratio;
use crate::summary::{directed, gains};

/// Draws the ranking, or returns `None` if no entry measured the metric.
pub(super) fn draw(ranking: &Ranking, options: Options) -> Option<Chart> {
    let metric = options.metric;
    let mut all: Vec<(&Entry, f64)> = ranking
        .entries
        .iter()
        .filter_map(|entry| Some((entry, metric.of(entry)?)))
        .collect();
    if !metric.follows_time() {
        all.sort_by(|a, b| a.1.total_cmp(&b.1));
    }
    let measured_count = all.len();
    // Beyond the best rows, keep up to 4 with a role: baseline, recommended or current.
    let shown = best(all, options.rows, 4, |(entry, _)| caption::priority(entry));
    if shown.is_empty() {
        return None;
    }
    let title = format!(
        "Ranking by {}: {}",
        metric.name(),
        caption::workload(ranking)
    );
    let mut canvas = Canvas::new(options.width, &title, &caption::setting(ranking));
    draw_rows(&mut canvas, ranking, &shown, measured_count, options);

    let has_tiers = metric.follows_time() && shown.iter().any(|(entry, _)| entry.tier.is_some());
    let unmeasured = ranking.entries.len() - measured_count;
    let notes = [
        caption::omitted_rows_note(shown.len(), measured_count),
        (unmeasured > 0).then(|| format!("{unmeasured} did not measure {}.", metric.name())),
        shown
            .iter()
            .any(|(entry, _)| metric.interval(entry).is_some())
            .then(|| "Whiskers are 95% intervals.".to_owned()),
        has_tiers.then(|| "A tier is a group whose differences in time may be noise.".to_owned()),
        (metric.follows_time() && gains::speeds_differ_from_times(ranking))
            .then(|| gains::PAIRED_RATIOS.to_owned()),
        (metric.follows_time() && !has_tiers && ranking.paired && measured_count > 1)
            .then(|| "There are too few rounds to tell real differences from noise.".to_owned()),
    ];
    let entries = shown.iter().map(|(entry, _)| (ranking, *entry));
    caption::write_caveats(&mut canvas, metric, entries, notes);
    Some(canvas.finish("ranking"))
}

/// Draws the legend, the column headings, the axis and the rows. `shown` are the entries to
/// draw, each with its value, out of the `measured_count` entries that have one.
fn draw_rows(
    canvas: &mut Canvas,
    ranking: &Ranking,
    shown: &[(&Entry, f64)],
    measured_count: usize,
    options: Options,
) {
    let metric = options.metric;
    let tier = |entry: &Entry| entry.tier.filter(|_| metric.follows_time());
    let has_tiers = shown.iter().any(|(entry, _)| tier(entry).is_some());
    let colour = |entry: &Entry| match tier(entry) {
        _ if entry.baseline && measured_count > 1 => ORANGE,
        Some(1) => BLUE,
        _ => QUIET,
    };

    let is_current = ranking.baseline().is_some_and(|entry| entry.case().current);
    let baseline_name = if is_current {
        "baseline: the current layout"
    } else {
        "baseline"
    };
    let mut legend = vec![
        ((Outline::Square, BLUE), "fastest tier"),
        ((Outline::Square, ORANGE), baseline_name),
    ];
    legend.retain(|((_, key), _)| shown.iter().any(|(entry, _)| colour(entry) == *key));
    canvas.legend(legend);

    let labels = shown
        .iter()
        .map(|(entry, _)| (caption::label(entry), caption::is_notable(entry)));
    // The labels are indented by 32 pixels if the tier's number stands before them.
    let frame = Frame::new(canvas, labels, if has_tiers { 32.0 } else { 4.0 });
    let baseline_value = ranking.baseline().and_then(|entry| metric.of(entry));
    let mut values = Vec::new();
    let mut ratios = Vec::new();
    for &(entry, value) in shown {
        values.push(caption::value(entry, metric, value));
        ratios.push(baseline_comparison(
            entry,
            metric,
            value,
            baseline_value,
            frame.narrow,
        ));
    }
    let heading = "vs baseline";
    // Lay out the columns from the right: the comparison with the baseline, the value, and then the
    // end of the bars, with 14 pixels between them.
    let ratio_width = Font::BODY.widest(&ratios).max(Font::BODY.width(heading));
    let ratio_x = canvas.right() - 4.0 - ratio_width;
    let value_x = ratio_x - 14.0;
    let bars_end = value_x - Font::BODY.widest(&values) - 14.0;
    let y = canvas.y + 6.0;
    if has_tiers {
        canvas.text((MARGIN + 4.0, y), "tier", Font::SMALL, HPos::Left);
    }
    canvas.text((value_x, y), metric.name(), Font::SMALL, HPos::Right);
    canvas.text((ratio_x, y), heading, Font::SMALL, HPos::Left);
    canvas.y += 16.0;

    // Place the rows, and shade those of every other tier so that the tiers stand apart.
    let right = canvas.right();
    let rows = frame.place(canvas, if frame.narrow { 20.0 } else { 24.0 });
    for (row, (entry, _)) in rows.iter().zip(shown) {
        if tier(entry).is_some_and(|tier| tier % 2 == 1) {
            canvas.rect((MARGIN, row.whole.start), (right, row.whole.end), BAND);
        }
    }
    // The axis must reach both ends of every interval, and is at least 20 pixels long.
    let ends = shown.iter().flat_map(|&(entry, value)| {
        <[f64; 2]>::from(metric.interval(entry).unwrap_or((value, value)))
    });
    let scale = Scale::from_zero(
        ends,
        metric.unit(),
        frame.left..bars_end.max(frame.left + 20.0),
    );
    let axis_title = metric.title(ranking.workload.is_none());
    axes(canvas, &scale, &axis_title, frame.above(&rows));

    // A dashed line shows where entries were left out.
    if shown.len() < measured_count
        && let Some(row) = rows.get(options.rows)
    {
        canvas.dashed((MARGIN, row.whole.start), (right, row.whole.start), QUIET);
    }
    for (index, (row, &(entry, value))) in rows.iter().zip(shown).enumerate() {
        let x = scale.at(value);
        let y = row.middle();
        let tier = tier(entry).map(|tier| tier.to_string()).unwrap_or_default();
        let tier_at = (MARGIN + 13.0, row.label_at.1);
        let hover = caption::hover(entry, ranking);
        canvas.data_point(&entry.label, value, &hover, |canvas| {
            canvas.hover_area((MARGIN, row.whole.start), (right, row.whole.end));
            canvas.text(tier_at, &tier, Font::BODY, HPos::Center);
            row.draw_label(canvas);
            // A bar's length means nothing on a log scale.
            if scale.log {
                canvas.symbol((x, y), (Outline::Circle, colour(entry)), 6.0);
            } else {
                canvas.rect((frame.left, y - 7.0), (x, y + 7.0), colour(entry));
            }
            if let Some((low, high)) = metric.interval(entry) {
                canvas.whisker((scale.at(low), y), (scale.at(high), y), INK);
            }
            canvas.text((value_x, y), &values[index], Font::BODY, HPos::Right);
            canvas.text((ratio_x, y), &ratios[index], Font::NOTE, HPos::Left);
        });
    }
}

/// Returns the text that compares an entry's `value` with `base`, the baseline's value, such as
/// `3.10x faster` or `2.00x higher`. `brief` leaves out the interval. The text is empty if there is
/// nothing to compare with.
fn baseline_comparison(
    entry: &Entry,
    metric: Metric,
    value: f64,
    base: Option<f64>,
    brief: bool,
) -> String {
    if entry.baseline {
        return "baseline".to_owned();
    }
    if metric.follows_time() {
        return gains::speed(entry, brief).unwrap_or_default();
    }
    match base {
        Some(base) if base > 0.0 => directed(Ratio::of(base, value), "higher", "lower"),
        _ => String::new(),
    }
}

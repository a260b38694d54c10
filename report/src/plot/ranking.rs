//! One ranking: a row for each choice, with its tier, its interval and its speed against the baseline.

use plotters::style::RGBColor;
use plotters::style::text_anchor::HPos;

use super::canvas::{BAND, BLUE, Canvas, INK, MARGIN, ORANGE, QUIET};
use super::rows::{Frame, best};
use super::scale::{Scale, axes};
use super::symbol::Shape;
use super::words::Font;
use super::{Chart, Metric, Options, caption};
use crate::rank::{Entry, Ranking};
use crate::summary::factor;

pub(super) fn draw(ranking: &Ranking, options: Options) -> Option<Chart> {
    let metric = options.metric;
    let mut all: Vec<(&Entry, f64)> = ranking
        .entries
        .iter()
        .filter_map(|e| Some((e, metric.of(e)?)))
        .collect();
    if !metric.follows_time() {
        all.sort_by(|a, b| a.1.total_cmp(&b.1));
    }
    let (measured, base) = (
        all.len(),
        ranking.baseline().and_then(|entry| metric.of(entry)),
    );
    let shown = Some(best(all, options.rows, 4, |(entry, _)| {
        caption::claim(entry)
    }))
    .filter(|rows| !rows.is_empty())?;
    let tier = |entry: &Entry| entry.tier.filter(|_| metric.follows_time());
    let tiered = shown.iter().any(|(entry, _)| tier(entry).is_some());
    let colour = |entry: &Entry| match tier(entry) {
        _ if entry.baseline && measured > 1 => ORANGE,
        Some(1) => BLUE,
        _ => QUIET,
    };

    let title = format!(
        "Ranking by {}: {}",
        metric.name(),
        caption::workload(ranking)
    );
    let mut canvas = Canvas::new(options.width, &title, &caption::setting(ranking));
    legend(
        &mut canvas,
        ranking,
        &shown
            .iter()
            .map(|(entry, _)| colour(entry))
            .collect::<Vec<_>>(),
    );

    let labels = shown
        .iter()
        .map(|(entry, _)| (caption::label(entry), caption::notable(entry)));
    let frame = Frame::new(&canvas, labels, if tiered { 32.0 } else { 4.0 });
    let figures = |&(entry, value): &(&Entry, f64)| {
        (
            caption::value(entry, metric, value),
            against(entry, metric, value, base, frame.narrow),
        )
    };
    let figures: Vec<(String, String)> = shown.iter().map(figures).collect();
    let heading = match (metric.follows_time(), frame.narrow) {
        (true, true) => "speed-up",
        (true, false) => "speed vs baseline",
        (false, _) => "vs baseline",
    };
    let ratio_x = canvas.right()
        - 4.0
        - Font::BODY.widest(figures.iter().map(|f| f.1.as_str()).chain([heading]));
    let value_x = ratio_x - 14.0;
    let end = value_x - Font::BODY.widest(figures.iter().map(|figure| &figure.0)) - 14.0;
    let y = canvas.y + 6.0;
    canvas.text(
        (MARGIN + 4.0, y),
        if tiered { "tier" } else { "" },
        Font::SMALL,
        HPos::Left,
    );
    canvas.text((value_x, y), metric.name(), Font::SMALL, HPos::Right);
    canvas.text((ratio_x, y), heading, Font::SMALL, HPos::Left);
    canvas.y += 16.0;

    let rows = frame.place(&mut canvas, if frame.narrow { 20.0 } else { 24.0 });
    for (row, (entry, _)) in rows.iter().zip(&shown) {
        if tier(entry).is_some_and(|tier| tier % 2 == 1) {
            canvas.rect(
                (MARGIN, row.whole.start),
                (canvas.right(), row.whole.end),
                BAND,
            );
        }
    }
    let ends = shown.iter().flat_map(|&(entry, value)| {
        <[f64; 2]>::from(metric.interval(entry).unwrap_or((value, value)))
    });
    let scale = Scale::from_zero(ends, metric.unit(), frame.left..end.max(frame.left + 20.0));
    axes(
        &mut canvas,
        &scale,
        &metric.title(ranking.workload.is_none()),
        frame.above(&rows),
    );

    if let Some(row) = rows.get(options.rows).filter(|_| shown.len() < measured) {
        canvas.dashed(
            (MARGIN, row.whole.start),
            (canvas.right(), row.whole.start),
            QUIET,
        );
    }
    for ((row, &(entry, value)), (figure, ratio)) in rows.iter().zip(&shown).zip(&figures) {
        canvas.datum(
            &entry.label,
            value,
            &caption::hover(entry, ranking),
            |canvas| {
                let (x, y) = (scale.at(value), row.middle());
                canvas.target((MARGIN, row.whole.start), (canvas.right(), row.whole.end));
                let tier = tier(entry).map(|tier| tier.to_string()).unwrap_or_default();
                canvas.text(
                    (MARGIN + 13.0, row.label_level()),
                    &tier,
                    Font::BODY,
                    HPos::Center,
                );
                row.draw_label(canvas);
                // A bar's length means nothing on a log scale.
                if scale.log {
                    canvas.symbol((x, y), (Shape::Circle, colour(entry)), 6.0);
                } else {
                    canvas.rect((frame.left, y - 7.0), (x, y + 7.0), colour(entry));
                }
                if let Some((low, high)) = metric.interval(entry) {
                    canvas.whisker((scale.at(low), y), (scale.at(high), y), INK);
                }
                canvas.text((value_x, y), figure, Font::BODY, HPos::Right);
                canvas.text((ratio_x, y), ratio, Font::NOTE, HPos::Left);
            },
        );
    }

    let unmeasured = ranking.entries.len() - measured;
    let notes = [
        caption::cut(shown.len(), measured),
        (unmeasured > 0).then(|| format!("{unmeasured} did not measure {}.", metric.name())),
        shown
            .iter()
            .any(|(e, _)| metric.interval(e).is_some())
            .then(|| "Whiskers are 95% intervals.".to_owned()),
        tiered.then(|| "Within a tier, none is clearly slower than the first.".to_owned()),
        (metric.follows_time() && !tiered && ranking.paired && measured > 1)
            .then(|| "There are too few rounds for tiers.".to_owned()),
    ];
    caption::qualify(
        &mut canvas,
        metric,
        shown.iter().map(|(entry, _)| (ranking, *entry)),
        notes,
    );
    Some(canvas.finish("ranking"))
}

fn legend(canvas: &mut Canvas, ranking: &Ranking, used: &[RGBColor]) {
    let current = ranking.baseline().is_some_and(|entry| entry.case().current);
    let items = [
        (BLUE, "fastest tier"),
        (
            ORANGE,
            if current {
                "baseline: the current layout"
            } else {
                "baseline"
            },
        ),
    ];
    let items = items
        .into_iter()
        .filter(|(colour, _)| used.contains(colour));
    canvas.legend(
        &items
            .map(|(colour, text)| ((Shape::Square, colour), text.to_owned()))
            .collect::<Vec<_>>(),
    );
}

/// How an entry compares with the baseline.
fn against(entry: &Entry, metric: Metric, value: f64, base: Option<f64>, brief: bool) -> String {
    match (entry.speedup, base) {
        _ if entry.baseline => "baseline".to_owned(),
        (Some(ratio), _) if metric.follows_time() && brief => format!("{}x", factor(ratio.value)),
        (Some(ratio), _) if metric.follows_time() => caption::speedup(ratio),
        (_, Some(base)) if base > 0.0 && !metric.follows_time() => {
            format!("{}x", factor(value / base))
        }
        _ => String::new(),
    }
}

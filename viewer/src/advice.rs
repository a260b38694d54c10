//! What the page says of a run of `tune`: a headline, and a card with its remarks and its next step.
//! All of it comes from the run alone, so no control changes it.
//!
//! The *advice* is the layout that `tune` recommends. Its *summary* is the answer as the terminal
//! showed it, in which indented lines are the rows of tables.

use chunkbench_model::record::{Advice, Run};
use chunkbench_report::rank::run_name;
use chunkbench_report::summary::gains::measured_headline;

use crate::model::AdviceCard;

fn is_row(line: &str) -> bool {
    line.starts_with(' ')
}

/// Returns the cells of each row of the summary's tables.
pub(crate) fn saved_rows(advice: &Advice) -> impl Iterator<Item = Vec<&str>> {
    let rows = advice.summary.iter().filter(|line| is_row(line));
    rows.map(|row| {
        let cells = row.split("  ").map(str::trim);
        cells.filter(|cell| !cell.is_empty()).collect()
    })
}

/// Returns the headline, and the words in it to emphasise. Once the dataset has been rewritten,
/// what was measured on it leads.
pub(crate) fn headline(run: &Run, advice: &Advice) -> (String, String) {
    if let Some(measured) = measured_headline(run) {
        return (measured, String::new());
    }
    let recommended = run.cases.iter().find(|case| case.recommended);
    let layout = recommended
        .map(|case| case.layout.to_string())
        .unwrap_or_default();
    let first = advice.summary.first().cloned();
    (
        first.unwrap_or_else(|| format!("The advice is {layout}.")),
        layout,
    )
}

/// Returns the card with the summary's other sentences, or `None` if it would be empty.
/// `is_one_of_several` says that other runs are shown too.
pub(crate) fn card(run: &Run, advice: &Advice, is_one_of_several: bool) -> Option<AdviceCard> {
    let is_applied = advice.measured.is_some();
    // The sentences above the tables are promises, which a measurement outdates.
    let first_row = advice.summary.iter().position(|line| is_row(line));
    let skipped = first_row.filter(|_| is_applied).unwrap_or(1);
    let mut remarks: Vec<String> = advice.summary.iter().skip(skipped).cloned().collect();
    // A result that lists its arrays gets tables of its own. An older one has only the summary's.
    let has_own_tables = !advice.arrays.is_empty();
    remarks.retain(|line| !(line.is_empty() || (is_row(line) && has_own_tables)));
    let blocks = remarks.chunk_by(|a, b| is_row(a) && is_row(b));
    let remarks: Vec<String> = blocks.map(|lines| lines.join("\n")).collect();
    let code = if is_applied && !advice.command.is_empty() {
        String::new()
    } else {
        advice.next_step().1
    };
    if remarks.is_empty() && code.is_empty() {
        return None;
    }
    let title = if is_applied { "Remarks" } else { "Advice" };
    Some(AdviceCard {
        title: titled(title, run, is_one_of_several),
        remarks,
        code,
    })
}

/// Returns a title, with the run's name if other runs are shown too.
pub(crate) fn titled(title: &str, run: &Run, is_one_of_several: bool) -> String {
    if is_one_of_several {
        format!("{title}: {}", run_name(run))
    } else {
        title.to_owned()
    }
}

//! The page's table for a run that timed nothing but the user's own functions.

use chunkbench_report::functions::FunctionReport;

use crate::model::Table;

/// Returns each function's time in each environment, with the versions below the title.
pub(crate) fn table(report: FunctionReport) -> Table {
    Table {
        title: "Functions and versions".to_owned(),
        note: report.notes.join(" "),
        ..Table::of_columns("functions", report.columns, 1)
    }
}

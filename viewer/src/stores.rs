//! The cards that compare stores and simulated links, with which the page leads.

use chunkbench_report::rank::Ranking;
use chunkbench_report::summary::{StoreTable, store_tables};

use crate::model::{Stores, Table};

/// The most cards. There is one for each reader.
const MOST_CARDS: usize = 4;

fn card(stores: StoreTable) -> Stores {
    let mut table = Table::of_columns("stores", stores.columns(), StoreTable::TEXT_COLUMNS);
    table.title = stores.title;
    table.note = stores.note;
    Stores {
        table,
        sentence: stores.sentence,
    }
}

/// Returns a card for each reader that was measured on several stores or links.
pub(crate) fn cards(rankings: &[Ranking]) -> Vec<Stores> {
    let tables = store_tables(rankings).into_iter();
    tables.take(MOST_CARDS).map(card).collect()
}

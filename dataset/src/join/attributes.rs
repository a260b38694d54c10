//! Which attributes may differ between files that are joined. The result has only the first file's, so any other
//! attribute could change what the numbers of the later files mean.

use chunkbench_model::dataset::{AttributeValue, Node};
use serde_json::Value as Json;

use crate::convention::attribute::to_json;
use crate::convention::netcdf::REFERENCE_LIST;

/// netCDF's bookkeeping, which says nothing about the data.
const BOOKKEEPING: [&str; 5] = [
    "_NCProperties",
    "_Netcdf4Dimid",
    "_Netcdf4Coordinates",
    "_nc3_strict",
    REFERENCE_LIST,
];

/// Names that only describe, in lower case. They are from the CF and ACDD conventions, CMIP, and the tools that sign
/// their work.
const DESCRIPTIVE_NAMES: &str = "title summary description source references long_name id conventions keywords \
    project program institution institution_id cdo cdi nco nco_openmp_thread_number _chunksizes \
    actual_range actual_min actual_max data_min data_max least_significant_digit \
    tracking_id experiment experiment_id sub_experiment sub_experiment_id activity_id parent_experiment \
    parent_experiment_id parent_activity_id parent_time_units branch_time branch_time_in_child branch_time_in_parent \
    product_name dataset_name localgranuleid inputpointer";
/// A name with one of these words tells how, when or by whom a file was made, or sums up what it holds.
const DESCRIPTIVE_WORDS: &str = "history comment comments note notes provenance command software version \
    created creation creator modified modification issued production produced processed generated generation \
    author contact publisher contributor acknowledgement acknowledgment license citation \
    uuid doi url identifier checksum md sha file files filename filenames granule orbit host hostname \
    geospatial";
/// A name with one of these words is not descriptive, whatever its other words are.
const DECODING_WORDS: &str = "scale scaling factor offset slope intercept gain calibration units fill missing \
    crs srs zone proj projection epsg datum positive epoch reference base origin";
/// A name that is made of words for a time and words for a span gives the time that a file covers.
const TIME_WORDS: &str =
    "time date datetime timestamp year month day hour julyr julday gmt utc temporal";
const SPAN_WORDS: &str = "start begin beginning first end ending stop last min max range coverage duration \
    of data observation";

/// What may differ without harm.
#[derive(Clone, Copy)]
pub(super) struct Descriptive {
    /// Whether the joined axis counts from a date of its own. Otherwise an attribute such as `start_time` may be that date.
    pub(super) has_dates: bool,
}

impl Descriptive {
    pub(super) fn contains(self, name: &str) -> bool {
        let lists = |list: &str, word: &str| list.split_whitespace().any(|listed| listed == word);
        if lists(DESCRIPTIVE_NAMES, &name.to_lowercase()) {
            return true;
        }
        let words = words_of(name);
        let has_word_of = |list: &str| words.iter().any(|word| lists(list, word));
        let is_span = has_word_of(TIME_WORDS)
            && words
                .iter()
                .all(|word| lists(TIME_WORDS, word) || lists(SPAN_WORDS, word));
        !has_word_of(DECODING_WORDS)
            && (has_word_of(DESCRIPTIVE_WORDS) || self.has_dates && is_span)
    }
}

/// The words of a name in lower case and without digits, whether it is spelled `date_created` or `DateCreated`.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for letter in name.chars() {
        if letter.is_uppercase() && follows_lower_case {
            spaced.push(' ');
        }
        follows_lower_case = letter.is_lowercase();
        spaced.push(if letter.is_alphabetic() {
            letter.to_ascii_lowercase()
        } else {
            ' '
        });
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// The names of the attributes in which two nodes differ, beside bookkeeping.
pub(super) fn differing(nodes: [&Node; 2]) -> Vec<&str> {
    let only_second = nodes[1]
        .attributes
        .iter()
        .filter(|attribute| nodes[0].attribute(&attribute.name).is_none());
    let names = nodes[0]
        .attributes
        .iter()
        .chain(only_second)
        .map(|attribute| attribute.name.as_str());
    let differs = |name: &&str| match nodes.map(|node| node.attribute(name)) {
        [Some(first), Some(second)] => !means_the_same(name, first, second),
        _ => true,
    };
    names
        .filter(|name| !BOOKKEEPING.contains(name))
        .filter(differs)
        .collect()
}

/// Whether two values are the same to a reader, whatever their types.
fn means_the_same(name: &str, first: &AttributeValue, second: &AttributeValue) -> bool {
    if first == second {
        return true;
    }
    let (Some(first), Some(second)) = (plain(first), plain(second)) else {
        return false;
    };
    if name == "coordinates" {
        let sorted = |list: &Json| {
            let mut names: Vec<String> = list
                .as_str()?
                .split_whitespace()
                .map(String::from)
                .collect();
            names.sort_unstable();
            Some(names)
        };
        return sorted(&first).is_some_and(|names| Some(names) == sorted(&second));
    }
    first == second
}

/// A value as JSON. netCDF stores one number as a list of one.
pub(super) fn plain(value: &AttributeValue) -> Option<Json> {
    match to_json(value).ok()? {
        Json::Array(mut one) if one.len() == 1 => one.pop(),
        other => Some(other),
    }
}

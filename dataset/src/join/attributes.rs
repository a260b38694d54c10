//! Decides which attributes may differ between files that are joined.
//!
//! The result keeps only the first file's attributes. So only descriptive ones, such as `history`,
//! may differ: any other could change what the numbers of the later files mean.
//!
//! Joining puts several files end to end along one named axis, such as `time`, which is called the
//! joined axis.
//!
//! CF and ACDD are conventions for the metadata of netCDF files, and CMIP is a family of climate
//! datasets.

use chunkbench_model::dataset::{AttributeValue, Node};
use serde_json::Value as Json;

use crate::convention::attribute::to_json;
use crate::convention::netcdf::REFERENCE_LIST;

/// The attributes that netCDF keeps for itself. They say nothing about the data.
const BOOKKEEPING: [&str; 6] = [
    "_nc_details",
    "_NCProperties",
    "_Netcdf4Dimid",
    "_Netcdf4Coordinates",
    "_nc3_strict",
    REFERENCE_LIST,
];

/// The fix for an attribute that differs, and is not known to be descriptive.
pub(super) const AGREE_OR_REMOVE: &str = "a join keeps one value of it, which may change what the \
    other files' numbers mean: join only files that agree on it or, if it only describes them, \
    remove it from copies of them";

/// Names of attributes that only describe, in lower case. They are from the CF and ACDD
/// conventions, CMIP, and tools that sign their work.
const DESCRIPTIVE_NAMES: &str = "\
    title summary description source references long_name id conventions keywords project \
    program institution institution_id cdo cdi nco nco_openmp_thread_number _chunksizes \
    actual_range actual_min actual_max data_min data_max least_significant_digit tracking_id \
    experiment experiment_id sub_experiment sub_experiment_id activity_id parent_experiment \
    parent_experiment_id parent_activity_id parent_time_units branch_time branch_time_in_child \
    variant_label variant_info parent_variant_label member_id realization realization_index \
    initialization_index physics_index forcing_index branch_time_in_parent product_name dataset_name localgranuleid inputpointer";
/// A name with one of these words tells how, when or by whom a file was made, or sums up what the
/// file holds. Digits are dropped from names, so `md` and `sha` match `md5` and `sha256`.
const DESCRIPTIVE_WORDS: &str = "\
    history comment comments note notes provenance command software version created creation \
    creator modified modification issued production produced processed generated generation \
    author contact publisher contributor acknowledgement acknowledgment license citation uuid \
    doi url identifier checksum md sha file files filename filenames granule orbit host hostname \
    geospatial";
/// These words suggest that an attribute is needed to decode the numbers. A name with one of them
/// is not descriptive, whatever its other words are.
const DECODING_WORDS: &str = "\
    scale scaling factor offset slope intercept gain calibration units fill missing crs srs zone \
    proj projection epsg datum positive epoch reference base origin";
/// A name that is made only of these words and [`SPAN_WORDS`] gives the time that a file covers.
const TIME_WORDS: &str = "\
    time date datetime timestamp year month day hour julyr julday gmt utc temporal";
/// The other words of names such as `time_coverage_start`.
const SPAN_WORDS: &str = "\
    start begin beginning first end ending stop last min max range coverage duration of data \
    observation";

/// Returns whether an attribute only describes a file, so that it may differ without harm.
///
/// `axis_has_dates` says whether the joined axis holds full dates, as with the units
/// `days since 2000-01-01`. If so, an attribute such as `start_time` only repeats what the axis
/// says. If not, the axis may count from `start_time`, and so that attribute must not differ.
pub(super) fn is_descriptive(name: &str, axis_has_dates: bool) -> bool {
    if is_in(DESCRIPTIVE_NAMES, &name.to_lowercase()) {
        return true;
    }
    let words = words_of(name);
    let has_word_of = |list: &str| words.iter().any(|word| is_in(list, word));
    if may_decode(name) {
        return false;
    }
    let is_time_span = has_word_of(TIME_WORDS)
        && words
            .iter()
            .all(|word| is_in(TIME_WORDS, word) || is_in(SPAN_WORDS, word));
    has_word_of(DESCRIPTIVE_WORDS) || (axis_has_dates && is_time_span)
}

/// Returns whether an attribute's name suggests that it is needed to decode the numbers.
pub(super) fn may_decode(name: &str) -> bool {
    words_of(name)
        .iter()
        .any(|word| is_in(DECODING_WORDS, word))
}

/// Returns whether a list of words, with spaces between them, has a word.
fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// Returns the words of a name in lower case and without digits, whether it is spelled
/// `date_created` or `DateCreated`.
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

/// Returns the names of the attributes in which two nodes differ, apart from netCDF's bookkeeping.
pub(super) fn differing<'a>(first: &'a Node, second: &'a Node) -> Vec<&'a str> {
    let only_in_second = second
        .attributes
        .iter()
        .filter(|attribute| first.attribute(&attribute.name).is_none());
    let differs = |name: &&str| match (first.attribute(name), second.attribute(name)) {
        (Some(first), Some(second)) => !means_the_same(name, first, second),
        _ => true,
    };
    first
        .attributes
        .iter()
        .chain(only_in_second)
        .map(|attribute| attribute.name.as_str())
        .filter(|name| !BOOKKEEPING.contains(name))
        .filter(differs)
        .collect()
}

/// Returns whether two values of the attribute `name` are the same to a reader, whatever their
/// types. The order of `coordinates` does not matter.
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

/// Returns an attribute's value as JSON, or `None` if JSON cannot hold it. A list of one becomes
/// its item, since netCDF stores a single number as a list of one.
pub(super) fn plain(value: &AttributeValue) -> Option<Json> {
    match to_json(value).ok()? {
        Json::Array(mut one) if one.len() == 1 => one.pop(),
        other => Some(other),
    }
}

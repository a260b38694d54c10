//! The parsers that turn a setting's text into its type. The table of settings names one for each
//! flag.
//!
//! INPUT is the user's dataset, and OUTPUT is its copy in a new layout.
//!
//! Most parsers first call `squeeze`, which drops spaces and turns the text to lower case.

use std::collections::HashSet;
use std::path::Path;
use std::str::FromStr;

use chunkbench_dataset::python::Environment;
use chunkbench_dataset::python::EnvironmentSource;
use chunkbench_dataset::user_files::read_text;
use chunkbench_model::codec::Codec;
use chunkbench_model::format::FormatName;
use chunkbench_model::link::{Link, LinkFile};
use chunkbench_model::secrets::without_secrets;
use chunkbench_model::shape::Shape;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units::{count, parse_seconds, parse_size, squeeze};
use chunkbench_storage::codec;

use crate::compute::MAX_TARGET_SUM;
use crate::{Error, Result};

/// The most threads, workers or requests in flight.
pub(super) const MAX_THREADS: u64 = 1024;

/// Parses the address of INPUT or OUTPUT: a path or a URL.
pub(super) fn dataset(address: &str) -> Result<StoreUrl> {
    text(address).map(|address| StoreUrl::of_dataset(&address))
}

/// The address of a store that can be written to.
pub(super) fn store(address: &str) -> Result<StoreUrl> {
    let url = StoreUrl::from(text(address)?);
    chunkbench_storage::store::check_writable(&url).map(|()| url)
}

#[expect(
    clippy::unnecessary_wraps,
    reason = "every setting's parser has this signature"
)]
/// Any text, even an empty one.
pub(super) fn any_text(text: &str) -> Result<String> {
    Ok(text.to_owned())
}

/// Text that a result keeps and shows, with any secrets removed.
pub(super) fn label(text: &str) -> Result<String> {
    any_text(&without_secrets(text))
}

/// Parses each value of a flag that takes several, and drops repeats. Fails on more than 1,000.
pub(super) fn each<T: PartialEq>(
    values: &[String],
    parse: impl Fn(&str) -> Result<T>,
) -> Result<Vec<T>> {
    const MAX_VALUES: usize = 1000;
    if values.len() > MAX_VALUES {
        return Err(
            Error::invalid(format!("it has more than {MAX_VALUES} values")).with_fix("give fewer"),
        );
    }
    values
        .iter()
        .map(|value| parse(value))
        .collect::<Result<_>>()
        .map(without_repeats)
}

/// The first of each set of equal values, in their order.
pub(super) fn without_repeats<T: PartialEq>(values: Vec<T>) -> Vec<T> {
    let mut kept = Vec::new();
    for value in values {
        if !kept.contains(&value) {
            kept.push(value);
        }
    }
    kept
}

/// Parses a value, or returns `None` if the text is one of `words`, such as `none`.
pub(super) fn or_word<T: FromStr<Err = Error>>(text: &str, words: &[&str]) -> Result<Option<T>> {
    if words.contains(&squeeze(text).as_str()) {
        Ok(None)
    } else {
        text.parse().map(Some)
    }
}

/// Returns whether a value of `--network` is the path of a link file, and not a link's name or
/// settings.
pub(super) fn is_link_file(text: &str) -> bool {
    let path = Path::new(text);
    let is_json = path
        .extension()
        .is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
    is_json || (or_word::<Link>(text, &["none"]).is_err() && path.is_file())
}

/// Parses a simulated link, or reads it from its file. `none` gives `None`.
pub(super) fn link(text: &str) -> Result<Option<Link>> {
    if !is_link_file(text) {
        return or_word(text, &["none"]);
    }
    let figures = LinkFile::parse_figures(&read_text(Path::new(text))?);
    Ok(Some(Link {
        name: text.to_owned(),
        figures: figures.map_err(|error| error.within(text))?,
    }))
}

/// Parses the shape of chunks or shards, which may be `auto`. Returns `None` if the text is one of
/// `words`, such as `none`.
pub(super) fn stored_shape(text: &str, words: &[&str]) -> Result<Option<Shape>> {
    if squeeze(text) == "auto" {
        Ok(Some(Shape::AUTO))
    } else {
        or_word(text, words)
    }
}

/// A codec, or `None` for the format's default.
pub(super) fn codec(text: &str) -> Result<Option<Codec>> {
    if squeeze(text) == "default" {
        Ok(None)
    } else {
        codec::parse(text).map(Some)
    }
}

/// Parses `true` or `false`.
pub(super) fn switch(text: &str) -> Result<bool> {
    squeeze(text).parse().map_err(|_| {
        Error::invalid(format!("`{text}` is neither true nor false"))
            .with_fix("write true or false")
    })
}

/// Text that is not empty.
pub(super) fn text(text: &str) -> Result<String> {
    if text.trim().is_empty() {
        Err(Error::invalid("it is empty").with_fix("give it a value"))
    } else {
        Ok(text.to_owned())
    }
}

/// A whole number from `least` to `most`.
pub(super) fn integer(text: &str, least: u64, most: u64) -> Result<u64> {
    squeeze(text)
        .replace('_', "")
        .parse()
        .ok()
        .filter(|n| (least..=most).contains(n))
        .ok_or_else(|| {
            // A limit this large only keeps the number in range, and is not worth telling the user.
            let range = if most > 1 << 60 {
                format!("of at least {least}")
            } else {
                format!("from {least} to {}", count(most))
            };
            Error::invalid(format!("`{text}` is not a whole number {range}"))
                .with_fix(format!("give a number {range}"))
        })
}

/// Parses a whole number of at least 1.
pub(super) fn positive(text: &str) -> Result<u64> {
    integer(text, 1, 1 << 62)
}

/// Parses a number of threads, workers or requests in flight.
pub(super) fn threads(text: &str) -> Result<u64> {
    integer(text, 1, MAX_THREADS)
}

/// Parses a number or a percentage, which `is_allowed` must accept. `what` describes the allowed
/// numbers in the error.
pub(super) fn real(text: &str, is_allowed: impl Fn(f64) -> bool, what: &str) -> Result<f64> {
    let bare = squeeze(text);
    let number = bare.strip_suffix('%').map_or_else(
        || bare.parse(),
        |percent| percent.parse().map(|p: f64| p / 100.0),
    );
    number.ok().filter(|&n| is_allowed(n)).ok_or_else(|| {
        Error::invalid(format!("`{text}` is not {what}")).with_fix(format!("give {what}"))
    })
}

/// Parses the fraction of a sparse matrix's values that are stored.
pub(super) fn density(text: &str) -> Result<f64> {
    real(
        text,
        |n| n > 0.0 && n <= 1.0,
        "a fraction above 0 and up to 1",
    )
}

/// Parses a price in dollars, with or without `$`, from 0 to below a billion.
pub(super) fn price(text: &str) -> Result<f64> {
    real(
        text.trim_start_matches('$'),
        |n| (0.0..1e9).contains(&n),
        "a price in dollars",
    )
}

/// Parses how often something happens in a month, which need not be a whole number.
pub(super) fn times_a_month(text: &str) -> Result<f64> {
    real(
        &text.replace('_', ""),
        |n| (0.0..1e15).contains(&n),
        "a number of at least 0, such as 30000 or 3e4",
    )
}

/// Parses the sum to which a normalising workload scales each row.
pub(super) fn target_sum(text: &str) -> Result<f64> {
    real(
        text,
        |n| n > 0.0 && n < MAX_TARGET_SUM,
        "a positive number below 1e30",
    )
}

/// Parses a duration that is not zero.
pub(super) fn seconds(text: &str) -> Result<f64> {
    Some(parse_seconds(text)?)
        .filter(|&s| s > 0.0)
        .ok_or_else(|| Error::invalid("it is zero").with_fix("give a time such as 60s"))
}

/// Parses a limit in bytes. `none` means no limit, and gives `u64::MAX`.
pub(super) fn size_or_none(text: &str) -> Result<u64> {
    if squeeze(text) == "none" {
        Ok(u64::MAX)
    } else {
        parse_size(text)
    }
}

/// Parses `--memory-limit` into bytes. `none` means no limit and gives 0, and `auto` gives `None`.
pub(super) fn memory_limit(text: &str) -> Result<Option<u64>> {
    match squeeze(text).as_str() {
        "auto" => Ok(None),
        "none" => Ok(Some(0)),
        _ => parse_size(text).map(Some),
    }
}

/// Parses the shape of a whole array. Every length must be a number, unless the axes are named.
pub(super) fn array_shape(text: &str) -> Result<Shape> {
    Some(text.parse::<Shape>()?)
        .filter(|shape| shape.exact().is_some() || !shape.axis_names().is_empty())
        .ok_or_else(|| {
            Error::invalid(format!("`{text}` leaves a length open"))
                .with_fix("give every length, such as 12000x3000")
        })
}

/// A format that we can write, or `None` for `zarr` with no version.
pub(super) fn format(text: &str) -> Result<Option<FormatName>> {
    match or_word::<FormatName>(text, &["zarr"])? {
        Some(format) if !format.features().writable => {
            Err(Error::invalid(format!("chunkbench only reads {format}"))
                .with_fix("use hdf5, zarr2 or zarr3"))
        }
        format => Ok(format),
    }
}

/// Parses a Zarr version, 2 or 3.
pub(super) fn zarr_format(text: &str) -> Result<FormatName> {
    integer(text, 2, 3).map(|version| {
        if version == 2 {
            FormatName::Zarr2
        } else {
            FormatName::Zarr3
        }
    })
}

/// Parses how many values a chunk of a sparse matrix holds. `contiguous` gives `None`, and `full`
/// gives `u64::MAX`, which stands for all values.
pub(super) fn sparse_chunks(text: &str) -> Result<Option<u64>> {
    match squeeze(text).as_str() {
        "contiguous" => Ok(None),
        "full" | "-1" => Ok(Some(u64::MAX)),
        _ => positive(text).map(Some),
    }
}

/// Parses HDF5's page size, from 512 bytes to 1 GiB. `none` means no pages, and gives `None`.
pub(super) fn page(text: &str) -> Result<Option<u64>> {
    if squeeze(text) == "none" {
        return Ok(None);
    }
    match parse_size(text)? {
        size @ 512..=0x4000_0000 => Ok(Some(size)),
        _ => Err(Error::invalid(format!("HDF5 cannot have pages of {text}"))
            .with_fix("use a size from 512 bytes to 1GiB, such as 1MiB")),
    }
}

/// A Python interpreter, as `NAME=PATH` or as a path that is also its name.
pub(super) fn environment(value: &str) -> Result<Environment> {
    let (name, path) = value.split_once('=').unwrap_or((value, value));
    if name.trim().is_empty() || path.trim().is_empty() || value.contains("://") {
        return Err(Error::invalid(format!("`{value}` is not an environment"))
            .with_fix("write it as NAME=PATH, such as old=.venv/bin/python"));
    }
    Ok(Environment {
        name: name.trim().to_owned(),
        origin: EnvironmentSource::Path(path.trim().to_owned()),
    })
}

/// Fails if two Python environments have the same name. Reports tell environments apart by name, so
/// the times of the two would be mixed.
pub(super) fn check_environment_names(environments: &[Environment]) -> Result<()> {
    let mut names = HashSet::new();
    environments
        .iter()
        .find(|environment| !names.insert(&environment.name))
        .map_or(Ok(()), |twice| {
            Err(
                Error::invalid(format!("two environments are named `{}`", twice.name))
                    .with_fix("give each its own name"),
            )
        })
}

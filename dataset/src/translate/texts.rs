//! Types of text that one format lacks, and a look at each text, so that none is cut or changed.

use chunkbench_model::data_type::{ByteOrder, Charset, DataType, Value, Values};
use chunkbench_model::dataset::AttributeValue;
use chunkbench_model::format::FormatName;

use super::entry::{Entry, Job};
use super::origin::{Origin, View};
use super::recode::{self, each, fields_of, is_text, text_of};
use super::terminators::{cut_packed, cut_value, cut_values};
use super::text_chunks::TextLengths;
use crate::Result;
use crate::contents::BoxReader;
use crate::convention::attribute::unpadded;

/// NumPy's `U`, before its length is known.
pub(super) const UNMEASURED: DataType = DataType::FixedText(Charset::Utf32(ByteOrder::Little), 0);

/// Makes a compound's numbers little-endian, as zarr-python 3.1 takes them to be in v3.
fn make_little_endian(data_type: &mut DataType) {
    match data_type {
        DataType::Compound(fields) => fields
            .iter_mut()
            .for_each(|(_, field)| make_little_endian(field)),
        DataType::Number(_, order)
        | DataType::Complex(_, order)
        | DataType::Time(_, order)
        | DataType::FixedText(Charset::Utf32(order), _) => *order = ByteOrder::Little,
        _ => {}
    }
}

/// Replaces the types that the target lacks.
fn respell(data_type: &mut DataType, to: FormatName, is_field: bool) {
    match data_type {
        DataType::Compound(fields) => fields
            .iter_mut()
            .for_each(|(_, field)| respell(field, to, true)),
        DataType::FixedText(Charset::Utf32(_), _) if to == FormatName::Hdf5 => {
            *data_type = DataType::Text(Charset::Utf8);
        }
        _ if to == FormatName::Hdf5 => {}
        DataType::Text(_) if is_field => *data_type = UNMEASURED,
        DataType::FixedText(charset @ Charset::Utf8, _) => *charset = Charset::Bytes,
        DataType::Array(item, _) if item.packed_size().is_some() => respell(item, to, true),
        _ => {}
    }
}

/// Whether the new type cannot hold every text that the old one can.
fn is_narrower(data_type: &DataType, to: FormatName) -> bool {
    match data_type {
        DataType::Compound(fields) => fields.iter().any(|(_, field)| is_narrower(field, to)),
        DataType::Text(charset) => to == FormatName::Hdf5 || *charset == Charset::Utf8,
        _ => matches!(data_type, DataType::FixedText(Charset::Utf32(_), _)),
    }
}

struct Check {
    to: FormatName,
    /// xarray makes room for the most characters, and anndata for as many as a text has bytes.
    counts_characters: bool,
    /// What was found that cannot be translated.
    fault: Option<&'static str>,
}

impl Check {
    /// Checks the texts in one value, and lengthens the new type to hold them.
    fn fit(&mut self, value: Value, old: &DataType, new: &mut DataType) {
        if let (DataType::Compound(old), DataType::Compound(new)) = (old, &mut *new) {
            for (item, ((_, old), (_, new))) in
                fields_of(value, old).into_iter().zip(old.iter().zip(new))
            {
                self.fit(item, old, new);
            }
        } else if is_text(old) && is_narrower(new, self.to) {
            let bytes = text_of(&value, old);
            match (bytes.as_deref(), new) {
                (None, _) => self.fault = Some("text that is not valid UTF-32"),
                (Some(bytes), _) if self.to == FormatName::Hdf5 => {
                    self.fault = self
                        .fault
                        .or(bytes.contains(&0).then_some("text with a NUL character"));
                }
                (Some(bytes), new) => match (str::from_utf8(bytes), new) {
                    (Err(_), _) => self.fault = Some("text that is not UTF-8"),
                    (Ok(text), DataType::FixedText(_, size)) => {
                        let length = if self.counts_characters {
                            text.chars().count()
                        } else {
                            text.len()
                        };
                        *size = (*size).max(4 * length.max(1) as u64);
                    }
                    _ => {}
                },
            }
        }
    }
}

/// Ends the texts in attributes and fill values, and notes which arrays need it when they are read.
pub(super) fn end_at_terminators(entries: &mut [Entry], is_netcdf: bool, job: &Job) -> Result<()> {
    let Some(original) = job.source.original() else {
        return Ok(());
    };
    for entry in entries {
        let path = entry
            .origin
            .as_ref()
            .map_or(&entry.node.path, |origin| &origin.path)
            .clone();
        for attribute in &mut entry.node.attributes {
            let AttributeValue::Typed {
                data_type,
                values: Values::Packed(bytes),
                ..
            } = &mut attribute.value
            else {
                continue;
            };
            let DataType::FixedText(_, size @ 1..) = *data_type else {
                continue;
            };
            if !bytes
                .chunks(size as usize)
                .any(|text| unpadded(text).contains(&0))
            {
                continue;
            }
            if is_netcdf {
                // netCDF4 reads all characters of an attribute, and leaves out the NULs. The sort is stable.
                bytes
                    .chunks_mut(size as usize)
                    .for_each(|text| text.sort_by_key(|&byte| byte == 0));
            } else {
                cut_packed(
                    bytes,
                    data_type,
                    &original.terminated(&path, Some(&attribute.name))?,
                );
            }
        }
        let Some((array, origin)) = entry.with_origin() else {
            continue;
        };
        if matches!(
            origin.array.data_type,
            DataType::FixedText(_, 2..) | DataType::Compound(_)
        ) {
            origin.terminated = original.terminated(&path, None)?;
            let source = &mut *origin.array;
            for fill in [&mut array.fill, &mut source.fill].into_iter().flatten() {
                cut_value(fill, &source.data_type, &origin.terminated);
            }
        }
    }
    Ok(())
}

/// Shows each value that was written.
fn each_value(job: &Job, origin: &Origin, visit: &mut dyn FnMut(Value)) -> Result<()> {
    let Origin { path, array, .. } = origin;
    BoxReader::new(job.source, path, array).read_written(&array.shape, &mut |_, mut values| {
        cut_values(&mut values, &array.data_type, &origin.terminated);
        each(values, &array.data_type)
            .into_iter()
            .for_each(&mut *visit);
        Ok(())
    })
}

/// Gives an array's texts a type that the target has, and its fill value the array's new type.
pub(super) fn translate(entry: &mut Entry, job: &mut Job) -> Result<()> {
    let mut check = Check {
        to: job.to,
        counts_characters: entry.is_variable,
        fault: None,
    };
    let mask = entry
        .mask
        .as_ref()
        .and_then(|mask| Some(Value::Bytes(mask.as_str()?.into())));
    let Some((array, origin)) = entry.with_origin() else {
        return Ok(());
    };
    respell(&mut array.data_type, job.to, false);
    if job.to == FormatName::Zarr3 && matches!(array.data_type, DataType::Compound(_)) {
        make_little_endian(&mut array.data_type);
    }
    if !matches!(origin.view, View::Whole | View::Single) {
        return Ok(());
    }
    let (old, new) = (&origin.array.data_type, &mut array.data_type);
    let leaves_heap = job.from == FormatName::Hdf5 && matches!(new, DataType::Text(_));
    let mut lengths = TextLengths::default();
    if leaves_heap || [job.from, job.to].contains(&FormatName::Hdf5) && is_narrower(new, job.to) {
        check.fit(recode::fill_or_zero(&origin.array), old, new);
        if let Some(mask) = mask {
            check.fit(mask, &DataType::Text(Charset::Utf8), new);
        }
        each_value(job, origin, &mut |value| {
            lengths.add(&value);
            check.fit(value, old, new);
        })?;
    }
    array.fill = array
        .fill
        .take()
        .filter(|fill| *fill != Value::Null)
        .map(|fill| recode::value(fill, old, new));
    if job.from == FormatName::Hdf5 && origin.array.data_type.packed_size().is_none() {
        lengths.limit_chunks(array);
    }
    if let Some(fault) = check.fault {
        job.refuse(
            &entry.node.path,
            format!("holds {fault}, which {} cannot", job.to),
        );
    }
    Ok(())
}

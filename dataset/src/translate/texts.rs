//! Gives arrays of text a type that the target format has. Where the new type could cut or change a
//! text, every text is read and checked first.
//!
//! A draft is a copy of a node, which each step of the translation edits. An array's origin is the
//! source's array from which its values are read. A mask is the value that stands for "missing".
//!
//! The *source* is the dataset that is translated, and the *target* is the new format. A *compound*
//! is a record with named fields. A *terminator* is the NUL that ends an HDF5 text of a fixed size.
//! To *refuse* something is to record that it has no translation, which makes the translation fail
//! at its end.

use chunkbench_model::data_type::{ByteOrder, Charset, DataType, Value, Values};
use chunkbench_model::dataset::AttributeValue;
use chunkbench_model::format::FormatName;

use super::draft::{Draft, Translation};
use super::origin::Reshape;
use super::recode::{self, each, fields_of, is_text, text_of};
use super::terminators::{cut_packed, cut_value, cut_values};
use super::text_chunks::TextLengths;
use crate::Result;
use crate::contents::BoxReader;
use crate::convention::attribute::unpadded;

/// NumPy's type `U`, which is UTF-32 of a fixed size. The size 0 is a placeholder, which
/// [`TextCheck`] raises to fit the longest text.
pub(super) const UNMEASURED: DataType = DataType::FixedText(Charset::Utf32(ByteOrder::Little), 0);

/// Makes all fields of a compound type little-endian. zarr-python 3.1 reads the fields of a
/// compound in Zarr v3 as little-endian, whatever they were written as.
fn make_little_endian(data_type: &mut DataType) {
    match data_type {
        DataType::Compound(fields) => {
            for (_, field) in fields {
                make_little_endian(field);
            }
        }
        DataType::Number(_, order)
        | DataType::Complex(_, order)
        | DataType::Time(_, order)
        | DataType::FixedText(Charset::Utf32(order), _) => *order = ByteOrder::Little,
        _ => {}
    }
}

/// Replaces the types of text that the format `to` lacks. `is_field` says whether the type lies
/// inside a compound or an array type.
///
/// HDF5 lacks UTF-32, which becomes UTF-8 of any length. Zarr lacks fields of any length, which
/// become UTF-32 of a fixed size, and UTF-8 of a fixed size, which becomes plain bytes.
fn replace_text_types(data_type: &mut DataType, to: FormatName, is_field: bool) {
    let inner_is_field = true;
    match data_type {
        DataType::Compound(fields) => {
            for (_, field) in fields {
                replace_text_types(field, to, inner_is_field);
            }
        }
        DataType::FixedText(Charset::Utf32(_), _) if to == FormatName::Hdf5 => {
            *data_type = DataType::Text(Charset::Utf8);
        }
        _ if to == FormatName::Hdf5 => {}
        DataType::Text(_) if is_field => *data_type = UNMEASURED,
        DataType::FixedText(charset @ Charset::Utf8, _) => *charset = Charset::Bytes,
        DataType::Array(item, _) if item.packed_size().is_some() => {
            replace_text_types(item, to, inner_is_field);
        }
        _ => {}
    }
}

/// Returns whether some texts might not fit an array's new type, or be invalid in it, so that each
/// must be checked.
fn needs_text_check(data_type: &DataType, to: FormatName) -> bool {
    match data_type {
        DataType::Compound(fields) => fields.iter().any(|(_, field)| needs_text_check(field, to)),
        DataType::Text(charset) => to == FormatName::Hdf5 || *charset == Charset::Utf8,
        _ => matches!(data_type, DataType::FixedText(Charset::Utf32(_), _)),
    }
}

/// Checks that each text of one array can be stored in the array's new type, and measures the size
/// that a type of a fixed size needs.
struct TextCheck {
    /// The target format.
    to: FormatName,
    /// Whether to make room for a text's characters, as xarray does, or for its bytes, as anndata
    /// does.
    counts_characters: bool,
    /// A description of a text that cannot be translated, once one was found.
    fault: Option<&'static str>,
}

impl TextCheck {
    /// Checks the texts in one value, and lengthens the new type to hold them.
    ///
    /// A text that cannot be translated is recorded in `self.fault`.
    fn check_and_widen(&mut self, value: Value, old: &DataType, new: &mut DataType) {
        if let (DataType::Compound(old), DataType::Compound(new)) = (old, &mut *new) {
            for (item, ((_, old), (_, new))) in
                fields_of(value, old).into_iter().zip(old.iter().zip(new))
            {
                self.check_and_widen(item, old, new);
            }
            return;
        }
        if !is_text(old) || !needs_text_check(new, self.to) {
            return;
        }
        let Some(bytes) = text_of(&value, old) else {
            self.fault = Some("text that is not valid UTF-32");
            return;
        };
        if self.to == FormatName::Hdf5 {
            if bytes.contains(&0) {
                self.fault.get_or_insert("text with a NUL character");
            }
            return;
        }
        let Ok(text) = str::from_utf8(&bytes) else {
            self.fault = Some("text that is not UTF-8");
            return;
        };
        if let DataType::FixedText(_, size) = new {
            let length = if self.counts_characters {
                text.chars().count()
            } else {
                text.len()
            };
            // UTF-32 takes 4 bytes for each character, and the type holds at least one.
            *size = (*size).max(4 * length.max(1) as u64);
        }
    }
}

/// Clears the bytes after the terminating NUL in the texts of HDF5's attributes and fill values,
/// and notes which arrays need the same when their values are read.
pub(super) fn end_at_terminators(
    drafts: &mut [Draft],
    is_netcdf: bool,
    translation: &Translation,
) -> Result<()> {
    let Some(original) = translation.source.original() else {
        return Ok(());
    };
    for draft in drafts {
        let path = draft
            .origin
            .as_ref()
            .map_or(&draft.node.path, |origin| &origin.path)
            .clone();
        for attribute in &mut draft.node.attributes {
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
            let has_inner_nul = bytes
                .chunks(size as usize)
                .any(|text| unpadded(text).contains(&0));
            if !has_inner_nul {
                continue;
            }
            if is_netcdf {
                // The netCDF4 library does not stop at a NUL: it reads all characters of an
                // attribute, and leaves out the NULs. A stable sort does the same, by moving the
                // NULs to the end.
                for text in bytes.chunks_mut(size as usize) {
                    text.sort_by_key(|&byte| byte == 0);
                }
            } else {
                let terminated = original.terminated(&path, Some(&attribute.name))?;
                cut_packed(bytes, data_type, &terminated);
            }
        }
        let Some((array, origin)) = draft.array_and_origin() else {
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

/// Gives an array's texts a type that the target has, and converts its fill value to the array's
/// new type. A compound type also becomes little-endian for Zarr v3.
///
/// Between HDF5 and Zarr, this may read every text of the array. That sizes a type of a fixed size,
/// shrinks chunks that would hold too much text, and refuses the array if a text cannot be stored.
pub(super) fn translate(draft: &mut Draft, translation: &mut Translation) -> Result<()> {
    let mut check = TextCheck {
        to: translation.to,
        counts_characters: draft.is_variable,
        fault: None,
    };
    let mask = draft
        .mask
        .as_ref()
        .and_then(|mask| Some(Value::from_bytes(mask.as_str()?.as_bytes())));
    let Some((array, origin)) = draft.array_and_origin() else {
        return Ok(());
    };
    let is_field = false;
    replace_text_types(&mut array.data_type, translation.to, is_field);
    if translation.to == FormatName::Zarr3 && matches!(array.data_type, DataType::Compound(_)) {
        make_little_endian(&mut array.data_type);
    }
    if !matches!(origin.reshape, Reshape::SameAxes | Reshape::Scalar) {
        return Ok(());
    }
    let old = &origin.array.data_type;
    let new = &mut array.data_type;
    // HDF5 keeps texts of any length outside the chunks, and Zarr keeps them inside. So the texts'
    // lengths decide how large the new chunks may be.
    let needs_lengths = translation.from == FormatName::Hdf5 && matches!(new, DataType::Text(_));
    let needs_check = [translation.from, translation.to].contains(&FormatName::Hdf5)
        && needs_text_check(new, translation.to);
    let mut lengths = TextLengths::default();
    if needs_lengths || needs_check {
        check.check_and_widen(recode::fill_or_zero(&origin.array), old, new);
        if let Some(mask) = mask {
            check.check_and_widen(mask, &DataType::Text(Charset::Utf8), new);
        }
        let mut reader = BoxReader::new(translation.source, &origin.path, &origin.array);
        reader.read_written(&origin.array.shape, &mut |_, mut values| {
            cut_values(&mut values, old, &origin.terminated);
            for value in each(values, old) {
                lengths.add(&value);
                check.check_and_widen(value, old, new);
            }
            Ok(())
        })?;
    }
    array.fill = match array.fill.take() {
        None | Some(Value::Null) => None,
        Some(fill) => Some(recode::value(fill, old, new)),
    };
    if translation.from == FormatName::Hdf5 && origin.array.data_type.packed_size().is_none() {
        lengths.limit_chunks(array);
    }
    if let Some(fault) = check.fault {
        translation.refuse(
            &draft.node.path,
            format!("holds {fault}, which {} cannot", translation.to),
        );
    }
    Ok(())
}

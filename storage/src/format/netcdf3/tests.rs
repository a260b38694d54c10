//! Tests of the netCDF-3 parser, on headers that are written here from the format's grammar. The
//! end-to-end tests compare real files with what netCDF's own library reads.

use chunkbench_model::dtype::Dtype;
use proptest::prelude::*;

use super::contents::Contents;
use super::header::{self, Dimension, Fault, Header, StoredAttribute, ValueType, Variable};

/// Writes a header in one version of the format.
struct Writer {
    bytes: Vec<u8>,
    version: u8,
}

impl Writer {
    fn number(&mut self, number: u64, is_wide: bool) {
        let skipped = if is_wide { 0 } else { 4 };
        self.bytes.extend(&number.to_be_bytes()[skipped..]);
    }

    fn count(&mut self, count: usize) {
        self.number(count as u64, self.version == 5);
    }

    fn padded(&mut self, count: usize, bytes: &[u8]) {
        self.count(count);
        self.bytes.extend(bytes);
        self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
    }

    fn list(&mut self, tag: u64, count: usize) {
        self.number(if count == 0 { 0 } else { tag }, false);
        self.count(count);
    }

    fn attributes(&mut self, attributes: &[StoredAttribute]) {
        self.list(12, attributes.len());
        for StoredAttribute { name, bytes, .. } in attributes {
            self.padded(name.len(), name.as_bytes());
            let character = 2;
            self.number(character, false);
            self.padded(bytes.len(), bytes);
        }
    }

    fn write(header: &Header, version: u8) -> Vec<u8> {
        let bytes = vec![b'C', b'D', b'F', version];
        let mut writer = Self { bytes, version };
        writer.count(header.records.unwrap() as usize);
        writer.list(10, header.dimensions.len());
        for Dimension { name, length } in &header.dimensions {
            writer.padded(name.len(), name.as_bytes());
            writer.count(*length as usize);
        }
        writer.attributes(&header.attributes);
        writer.list(11, header.variables.len());
        for variable in &header.variables {
            writer.padded(variable.name.len(), variable.name.as_bytes());
            writer.count(variable.dimensions.len());
            for &dimension in &variable.dimensions {
                writer.count(dimension);
            }
            writer.attributes(&variable.attributes);
            let short = 3;
            writer.number(short, false);
            writer.count(0);
            writer.number(variable.offset, version > 1);
        }
        writer.bytes
    }
}

prop_compose! {
    fn attributes()(texts in prop::collection::btree_map("[a-zé]{1,5}", ".{0,9}", 0..3)) -> Vec<StoredAttribute> {
        let attribute = |(name, text): (String, String)| StoredAttribute {
            name,
            value_type: ValueType::Character,
            bytes: text.into_bytes(),
        };
        texts.into_iter().map(attribute).collect()
    }
}

prop_compose! {
    /// A header whose first dimension is unlimited.
    fn headers()(
        records in 0_u64..5,
        lengths in [1_u64..9, 1..9],
        root in attributes(),
        variables in prop::collection::btree_map("[A-Z]{1,6}", (0_usize..4, attributes(), 500_u64..900), 0..4),
    ) -> Header {
        let dimension = |name: &str, length| Dimension { name: name.into(), length };
        let variable = |(name, (first_axis, attributes, offset))| Variable {
            name,
            dimensions: (first_axis..3).collect(),
            attributes,
            value_type: ValueType::Number(Dtype::I16),
            offset,
        };
        Header {
            records: Some(records),
            dimensions: vec![dimension("time", 0), dimension("y", lengths[0]), dimension("x", lengths[1])],
            attributes: root,
            variables: variables.into_iter().map(variable).collect(),
            length: 0,
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_header_is_read_back_and_no_part_of_it_passes(
        header in headers(),
        version in prop::sample::select(vec![1, 2, 5]),
        cut in any::<prop::sample::Index>(),
    ) {
        let bytes = Writer::write(&header, version);
        let length = bytes.len() as u64;
        prop_assert_eq!(header::parse(&bytes), Ok(Header { length, ..header }));
        prop_assert_eq!(header::parse(&bytes[..cut.index(bytes.len())]), Err(Fault::Incomplete));
    }

    /// `PROPTEST_CASES=1000000` makes this a fuzzing run.
    #[test]
    fn a_damaged_header_describes_no_more_values_than_its_file_holds(
        header in headers(),
        version in prop::sample::select(vec![1, 2, 5]),
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        const FILE_SIZE: u64 = 4000;
        let mut bytes = Writer::write(&header, version);
        for (place, byte) in changes {
            *place.get_mut(&mut bytes) = byte;
        }
        if let Ok(header) = header::parse(&bytes)
            && let Ok(contents) = Contents::of(&header, FILE_SIZE)
        {
            for (name, array) in contents.dataset.arrays() {
                let values = chunkbench_model::shape::volume(&array.shape);
                prop_assert!(values <= FILE_SIZE || !contents.offsets.contains_key(name));
            }
        }
    }
}

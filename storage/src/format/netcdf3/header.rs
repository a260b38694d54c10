//! Parses the header of a netCDF-3 file, which lists its dimensions, attributes and variables.
//!
//! The format has three versions: classic (1), 64-bit offsets (2) and 64-bit data (5). They differ
//! in the widths of the header's numbers, which are big-endian. One dimension may be unlimited, and
//! a *record* is one step along it. The variables along it are stored record by record, after all
//! others.

use chunkbench_model::dtype::Dtype;
use chunkbench_model::shape::MAX_AXES;

/// The numbers that introduce the header's three kinds of list.
const DIMENSIONS: u64 = 10;
const VARIABLES: u64 = 11;
const ATTRIBUTES: u64 = 12;
/// Names, values and variables are padded to a multiple of this many bytes.
pub(super) const ALIGNMENT: u64 = 4;

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ValueType {
    Character,
    Number(Dtype),
}

impl ValueType {
    /// The types in the order of their codes, which start at 1. Only version 5 has the last five.
    const ALL: [Self; 11] = [
        Self::Number(Dtype::I8),
        Self::Character,
        Self::Number(Dtype::I16),
        Self::Number(Dtype::I32),
        Self::Number(Dtype::F32),
        Self::Number(Dtype::F64),
        Self::Number(Dtype::U8),
        Self::Number(Dtype::U16),
        Self::Number(Dtype::U32),
        Self::Number(Dtype::I64),
        Self::Number(Dtype::U64),
    ];

    /// Returns the type of numbers as which a value is stored.
    pub(super) fn stored_as(self) -> Dtype {
        match self {
            Self::Character => Dtype::U8,
            Self::Number(dtype) => dtype,
        }
    }
}

/// A named axis. The unlimited one has the length 0 here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Dimension {
    pub(super) name: String,
    pub(super) length: u64,
}

/// An attribute, with its values as they are stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct StoredAttribute {
    pub(super) name: String,
    pub(super) value_type: ValueType,
    pub(super) bytes: Vec<u8>,
}

/// A variable, which is netCDF's word for an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Variable {
    pub(super) name: String,
    /// The index of each axis among the header's dimensions.
    pub(super) dimensions: Vec<usize>,
    pub(super) attributes: Vec<StoredAttribute>,
    pub(super) value_type: ValueType,
    /// The offset of its first value in the file.
    pub(super) offset: u64,
}

/// All that the header says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Header {
    /// The number of records, or `None` if the writer left it to the file's size.
    pub(super) records: Option<u64>,
    pub(super) dimensions: Vec<Dimension>,
    pub(super) attributes: Vec<StoredAttribute>,
    pub(super) variables: Vec<Variable>,
    /// The header's own length in bytes.
    pub(super) length: u64,
}

/// Why some bytes are no header.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// The header goes on past the bytes that were given.
    Incomplete,
    /// The header is wrong. The text says how.
    Damaged(String),
}

type Parsed<T> = Result<T, Fault>;

/// Reads the parts of a header one after another.
struct Parser<'a> {
    rest: &'a [u8],
    version: u8,
}

impl<'a> Parser<'a> {
    fn bytes(&mut self, length: u64) -> Parsed<&'a [u8]> {
        let length = usize::try_from(length).map_err(|_| Fault::Incomplete)?;
        self.rest.split_off(..length).ok_or(Fault::Incomplete)
    }

    /// Reads bytes, and skips the padding after them.
    fn padded_bytes(&mut self, length: u64) -> Parsed<&'a [u8]> {
        let bytes = self.bytes(length)?;
        self.bytes(length.next_multiple_of(ALIGNMENT) - length)?;
        Ok(bytes)
    }

    /// Reads an unsigned number of `width` bytes.
    fn number(&mut self, width: u64) -> Parsed<u64> {
        let digits = self.bytes(width)?.iter();
        Ok(digits.fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// The bytes of a count or a length.
    fn count_width(&self) -> u64 {
        if self.version == 5 { 8 } else { 4 }
    }

    fn count(&mut self) -> Parsed<u64> {
        self.number(self.count_width())
    }

    fn name(&mut self) -> Parsed<String> {
        let length = self.count()?;
        let name = String::from_utf8_lossy(self.padded_bytes(length)?);
        // Some old writers count the NUL that ends a name.
        let name = name.trim_end_matches('\0');
        if ["", "."].contains(&name) || name.contains(['/', '\0']) {
            return Err(Fault::Damaged(
                "a name is empty, or has a / or a NUL".into(),
            ));
        }
        Ok(name.to_owned())
    }

    fn value_type(&mut self) -> Parsed<ValueType> {
        let code = self.number(4)?;
        let found = ValueType::ALL.get((code as usize).wrapping_sub(1));
        found
            .copied()
            .ok_or_else(|| Fault::Damaged(format!("there is no type with the code {code}")))
    }

    /// Reads a list that begins with `tag`. An empty list may begin with 0 instead. Each item has a
    /// name, and `rest_of_item` reads what follows that.
    fn list<T>(
        &mut self,
        tag: u64,
        mut rest_of_item: impl FnMut(&mut Self, String) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let found_tag = self.number(4)?;
        let count = self.count()?;
        if found_tag != tag && (found_tag, count) != (0, 0) {
            return Err(Fault::Damaged(format!(
                "a list begins with {found_tag}, and not with {tag}"
            )));
        }
        let mut names = std::collections::HashSet::new();
        let mut items = Vec::new();
        for _ in 0..count {
            let name = self.name()?;
            if !names.insert(name.clone()) {
                return Err(Fault::Damaged(format!("a list has the name {name} twice")));
            }
            items.push(rest_of_item(self, name)?);
        }
        Ok(items)
    }

    fn attributes(&mut self) -> Parsed<Vec<StoredAttribute>> {
        self.list(ATTRIBUTES, |parser, name| {
            let value_type = parser.value_type()?;
            let count = parser.count()?;
            let bytes = parser.padded_bytes(value_type.stored_as().bytes(count))?;
            Ok(StoredAttribute {
                name,
                value_type,
                bytes: bytes.to_vec(),
            })
        })
    }

    /// Reads what follows a variable's name. `known` are the header's dimensions.
    fn variable(&mut self, name: String, known: &[Dimension]) -> Parsed<Variable> {
        let damaged = |how: &str| Fault::Damaged(format!("{name} {how}"));
        let axis_count = self.count()?;
        if axis_count > MAX_AXES as u64 {
            return Err(damaged(&format!("has more than {MAX_AXES} axes")));
        }
        let mut dimensions = Vec::new();
        for axis in 0..axis_count {
            let index = self.count()? as usize;
            match known.get(index) {
                None => return Err(damaged("has a dimension that does not exist")),
                Some(dimension) if dimension.length == 0 && axis > 0 => {
                    return Err(damaged("has the unlimited dimension after another"));
                }
                Some(_) => dimensions.push(index),
            }
        }
        let attributes = self.attributes()?;
        let value_type = self.value_type()?;
        // The variable's size, which is wrong for one over 4 GiB, and follows from its shape.
        self.count()?;
        let offset = self.number(if self.version == 1 { 4 } else { 8 })?;
        Ok(Variable {
            name,
            dimensions,
            attributes,
            value_type,
            offset,
        })
    }
}

/// Parses the header at the start of `bytes`.
pub(super) fn parse(bytes: &[u8]) -> Parsed<Header> {
    let mut parser = Parser {
        rest: bytes,
        version: 0,
    };
    parser.version = match *parser.bytes(4)? {
        [b'C', b'D', b'F', version @ (1 | 2 | 5)] => version,
        _ => return Err(Fault::Damaged("its version is not 1, 2 or 5".into())),
    };
    // A writer that streams its records sets every bit of their number.
    let streaming = u64::MAX >> (64 - 8 * parser.count_width());
    let records = Some(parser.count()?).filter(|&records| records != streaming);
    let dimensions = parser.list(DIMENSIONS, |parser, name| {
        let length = parser.count()?;
        Ok(Dimension { name, length })
    })?;
    let unlimited = dimensions.iter().filter(|dimension| dimension.length == 0);
    if unlimited.count() > 1 {
        return Err(Fault::Damaged("several dimensions are unlimited".into()));
    }
    let attributes = parser.attributes()?;
    let variables = parser.list(VARIABLES, |parser, name| parser.variable(name, &dimensions))?;
    Ok(Header {
        records,
        dimensions,
        attributes,
        variables,
        length: (bytes.len() - parser.rest.len()) as u64,
    })
}

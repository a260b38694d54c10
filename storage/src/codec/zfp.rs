//! Decodes HDF5's zfp filter, which we do not write. It is usually lossy, so we give the values
//! that it kept.

use zfp_rs::{
    ZfpBitStream, ZfpConfig, ZfpFieldMetadata, ZfpFieldMut, ZfpHeaderMask, ZfpScalar, ZfpScalarType,
};

use super::stage::{Family, Hdf5Filter, SharedStage, Stage, copy_into, some_stage};

/// The entry for zfp in the table of codecs. We read it only in HDF5.
pub(super) const FAMILY: Family = Family {
    hdf5: Some(Hdf5Filter {
        id: 32013,
        name: c"zfp",
        stage,
    }),
    ..Family::NONE
};

/// Returns the stage for the filter's parameters. Those are a version, and then zfp's own header,
/// which the chunks leave out.
fn stage(parameters: &[u32], _: usize) -> Option<SharedStage> {
    let header: Vec<u8> = parameters
        .get(1..)?
        .iter()
        .flat_map(|word| word.to_le_bytes())
        .collect();
    let header = ZfpBitStream::from_bytes(&header)
        .ok()?
        .read_header(ZfpHeaderMask::FULL)
        .ok()?;
    some_stage(Zfp {
        chunk: header.metadata?,
        config: header.config?,
    })
}

/// The zfp filter with the contents of its header.
#[derive(Debug)]
struct Zfp {
    /// The shape of a chunk, and the type of its values.
    chunk: ZfpFieldMetadata,
    /// The mode of compression.
    config: ZfpConfig,
}

impl Zfp {
    /// Returns the number of values in a chunk. zfp gives an axis that the chunk lacks the length
    /// 0.
    fn count(&self) -> Option<usize> {
        self.chunk
            .dims
            .iter()
            .try_fold(1usize, |count, &side| count.checked_mul(side.max(1)))
    }

    /// Decodes a chunk of values of the type `T`.
    fn undo_as<T: ZfpScalar + bytemuck::Pod>(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let room = out.len() / size_of::<T>();
        let count = self.count().filter(|&count| count <= room)?;
        let mut values = vec![T::zeroed(); count];
        let mut field = match self.chunk.dims {
            [x, 0, ..] => ZfpFieldMut::new(&mut values, [x]),
            [x, y, 0, _] => ZfpFieldMut::new(&mut values, [x, y]),
            [x, y, z, 0] => ZfpFieldMut::new(&mut values, [x, y, z]),
            sides => ZfpFieldMut::new(&mut values, sides),
        }
        .ok()?;
        ZfpBitStream::from_bytes(bytes)
            .ok()?
            .decompress(&self.config, &mut field)
            .ok()?;
        copy_into(bytemuck::cast_slice(&values), out)
    }
}

impl Stage for Zfp {
    fn name(&self) -> &'static str {
        "zfp"
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        match self.chunk.scalar_type {
            ZfpScalarType::I32 => self.undo_as::<i32>(bytes, out),
            ZfpScalarType::I64 => self.undo_as::<i64>(bytes, out),
            ZfpScalarType::F32 => self.undo_as::<f32>(bytes, out),
            ZfpScalarType::F64 => self.undo_as::<f64>(bytes, out),
        }
    }

    /// Returns the decoded length that the data's own header states, if it has one.
    fn claimed_len(&self, _: &[u8]) -> Option<u64> {
        self.count()?
            .checked_mul(self.chunk.scalar_type.size())
            .map(|len| len as u64)
    }
}

//! Decodes HDF5's szip filter, which we do not write.
//!
//! Szip is the CCSDS 121 coder. It codes *samples* (values, or single bytes of them) in blocks, and
//! pads each *line* of samples to whole blocks.

use oxiarc_szip::SzipParams;

use super::stage::{Family, Hdf5Filter, SharedStage, Stage, copy_into, some_stage};

/// The bit of the options that says that samples are big-endian.
const BIG_ENDIAN: u32 = 16;
/// The bit of the options that says that each sample is predicted from the one before.
const PREDICTED: u32 = 32;

/// The entry for szip in the table of codecs. Only HDF5 has it.
pub(super) const FAMILY: Family = Family {
    hdf5: Some(Hdf5Filter {
        id: 4,
        name: c"szip",
        stage,
    }),
    ..Family::NONE
};

/// Makes the stage from the filter's parameters. Returns `None` unless a block has 8, 16 or 32
/// samples, and a line up to 4,096. HDF5 allows other lengths of block, but the standard does not.
fn stage(parameters: &[u32], _: usize) -> Option<SharedStage> {
    let &[options, block, bits, line, ..] = parameters else {
        return None;
    };
    if !matches!(block, 8 | 16 | 32) || !(1..=4096).contains(&line) {
        return None;
    }
    some_stage(Szip {
        options,
        block,
        bits,
        line,
    })
}

/// The szip filter with its parameters.
#[derive(Debug)]
struct Szip {
    /// Bits such as [`BIG_ENDIAN`] and [`PREDICTED`].
    options: u32,
    /// The samples in a block.
    block: u32,
    /// The bits of a value.
    bits: u32,
    /// The samples in a line, before it is padded to whole blocks.
    line: u32,
}

impl Stage for Szip {
    fn name(&self) -> &'static str {
        "szip"
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let out = out.get_mut(..self.claimed_len(bytes)? as usize)?;
        // Values of 32 and 64 bits are shuffled, and coded as single bytes.
        let is_shuffled = matches!(self.bits, 32 | 64);
        let bits = if is_shuffled {
            8
        } else {
            u8::try_from(self.bits).ok()?
        };
        let padded_line = self.line.next_multiple_of(self.block);
        let mut settings = SzipParams {
            bits_per_pixel: bits,
            pixels_per_block: self.block,
            reference_sample_interval: padded_line,
            nn_preprocess: self.options & PREDICTED != 0,
            ..SzipParams::default()
        };
        let size = settings.bytes_per_sample();
        let line = self.line as usize;
        let padded_line = padded_line as usize;
        let samples = out.len() / size;
        settings.samples = samples / line * padded_line + samples % line;
        let mut decoded = oxiarc_szip::decode(&bytes[4..], &settings).ok()?;
        if self.options & BIG_ENDIAN == 0 {
            decoded.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        // Cuts the padding off each line.
        let lines: Vec<&[u8]> = decoded
            .chunks(padded_line * size)
            .map(|all| &all[..all.len().min(line * size)])
            .collect();
        if is_shuffled {
            super::shuffle::stage(self.bits as usize / 8).decode_into(&lines.concat(), out)
        } else {
            copy_into(&lines.concat(), out)
        }
    }

    /// Returns the decoded length that the data's own header states, if it has one.
    fn claimed_len(&self, bytes: &[u8]) -> Option<u64> {
        Some(u32::from_le_bytes(*bytes.first_chunk()?).into())
    }
}

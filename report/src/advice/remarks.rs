//! The sentences that `tune` prints below its recommended layout and its tables. They say what else
//! the user should know of the choice.
//!
//! - INPUT is the user's dataset.
//! - A **layout** is how an array is stored: its format, chunks, shards and codec.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - A **gain** is a time before divided by the time after: from 6 s to 2 s is a gain of 3.
//! - A **constraint** is a rule that a recommended layout must keep unless a flag lifts it, such as
//!   a limit on the dataset's size. [`Violation`] lists them.
//! - **Read chunks** are the blocks that one task of the reading library reads, such as Dask's
//!   chunks.
//! - `chunkbench inspect` warns of layouts with known drawbacks, such as tiny chunks.
//! - `--emit` asks for the code that writes the recommended layout with a library such as h5py.

use std::fmt;

use chunkbench_model::codec::{Codec, CodecReader};
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{CSC_DRAWBACKS, Encoding, Layout};
use chunkbench_model::units::{count, duration, size};

use crate::summary::listed;
use crate::summary::rough;

/// How a layout breaks one constraint. It holds the figure or the codec that is needed to tell the
/// user what is wrong, and which flag would allow the layout.
#[derive(Clone, Debug)]
pub enum Violation {
    /// The dataset would take this many bytes.
    Size(u64),
    /// The dataset would have this many files or objects.
    Objects(u64),
    /// Reading would take this many bytes of memory.
    Memory(u64),
    /// Programs would need an HDF5 plugin for this codec.
    Plugin(Codec),
    /// A sparse matrix would become dense.
    Dense,
}

impl Violation {
    /// Returns the layout's drawback as words that complete a sentence beginning with "it", such as
    /// `takes 2 GiB`.
    pub fn effect(&self) -> String {
        match self {
            Self::Size(bytes) => format!("takes {}", size(*bytes)),
            Self::Objects(objects) => format!("makes {} objects", count(*objects)),
            Self::Memory(bytes) => format!("needs {} to read", size(*bytes)),
            Self::Plugin(codec) if codec.opens_in(CodecReader::H5py, FormatName::Hdf5) => {
                "opens only in h5py, or with a plugin".into()
            }
            Self::Plugin(_) => "opens only in programs that import hdf5plugin".into(),
            Self::Dense => "makes the sparse matrix dense, so that scripts get NumPy arrays, with \
                            every zero in memory"
                .into(),
        }
    }

    /// Returns the flag that would allow the layout, such as `--encoding dense`. A limit in bytes
    /// is set a tenth higher than the layout needs, since the figure may be an estimate.
    pub fn flag(&self) -> String {
        let with_margin = |bytes: u64| size(bytes.saturating_add(bytes / 10)).replace(' ', "");
        match self {
            Self::Size(bytes) => format!("--max-size {}", with_margin(*bytes)),
            Self::Objects(objects) => format!("--max-objects {objects}"),
            Self::Memory(bytes) => format!("--max-memory {}", with_margin(*bytes)),
            Self::Plugin(codec) => format!("--codec {codec}"),
            Self::Dense => "--encoding dense".into(),
        }
    }
}

const ONLY_COMPRESSED: &str = "Only compressed layouts were timed. Without compression it takes \
    more room, and may be much faster. To try that, add --codec none.";

/// One thing to know beside the recommendation. It prints as one or two sentences.
#[derive(Clone, Debug)]
pub enum Remark {
    /// The recommended layout is not clearly faster. It is recommended only because the flags or
    /// the limits rule out the current layout.
    ChangeIsForced,
    /// The current layout stays, but no layout without a codec was timed.
    OnlyCompressed,
    /// This workload reads at so few random places that its gain is uncertain.
    FewPlaces(String),
    /// Some arrays with the same axes could not be tuned, and keep their layout.
    LeftOut {
        /// Their names.
        arrays: Vec<String>,
        /// The error that ended their search.
        reason: String,
    },
    /// The recommended codec needs an HDF5 plugin that INPUT does not.
    NeedsPlugin(Codec),
    /// The recommendation makes a sparse matrix dense.
    BecomesDense,
    /// The recommendation turns a matrix into CSC.
    BecomesCsc,
    /// `X` gets another encoding, and `raw/X` was not tuned.
    RawIsUnchanged,
    /// Another way of reading is faster by itself, on the layout that INPUT has.
    SettingAlone {
        /// The way of reading, in words that follow "reading it", such as `without Dask`.
        how: String,
        /// What that alone gains.
        gain: f64,
    },
    /// These coordinates get few chunks.
    FewChunks(Vec<String>),
    /// These arrays were not tuned, but get fewer objects to meet `--max-objects`.
    FewerObjects(Vec<String>),
    /// The user's program read this many bytes of INPUT that its recording does not explain.
    UnseenReads(u64),
    /// The user's program was run on a copy in this layout, which is ruled out by what happened.
    RuledOutByProgram {
        /// The layout of the array that matters most.
        layout: Layout,
        /// What happened, in words that follow "your program".
        reason: String,
    },
    /// The dataset must change, and the user's program worked on no copy. It holds what happened on
    /// the first, in words that follow "your program".
    ProgramObjects(String),
    /// The user's program was not clearly faster on any copy. It did best on this one.
    BestCopy {
        /// The layout of the array that matters most.
        layout: Layout,
        /// The program's gain on that copy.
        gain: f64,
    },
    /// The user's program printed this difference on a copy in the recommended layout.
    PrintsOtherwise(String),
    /// The user's program was not run on copies, for this reason.
    NoRealRuns(String),
    /// `apply` cannot write the recommended layout, for this reason.
    ApplyRefuses(String),
    /// `inspect` will warn of the recommended layout.
    InspectWarns {
        /// The warning.
        reason: String,
        /// The fastest layout without a warning, and how many times as long it took.
        alternative: Option<(Layout, f64)>,
        /// Whether the alternative was nearly as fast. It would then have been recommended, had
        /// there been time to measure it thoroughly.
        is_close: bool,
    },
    /// A faster layout is not recommended, because it breaks constraints.
    HeldBack {
        /// The faster layout and its read chunks, in words.
        name: String,
        /// How many times as fast as the recommended layout it is.
        gain: f64,
        /// The constraints that it breaks.
        violations: Vec<Violation>,
    },
    /// Some workloads would be much faster on a second copy of the data in another layout. There is
    /// one entry for each such workload. It holds the copy's layout, one of the workload's reads in
    /// words (`a map`), the seconds of that read on the copy, and the copy's gain over the
    /// recommended layout.
    SecondCopies(Vec<(Layout, String, f64, f64)>),
    /// A finished sentence that gives the library call with which the layout was timed. The user
    /// must read in the same way to get the same speed.
    HowToRead(String),
    /// The library that `--emit` names cannot write the layout.
    NoCode {
        /// The library.
        target: String,
        /// Why it cannot.
        reason: String,
    },
    /// Points the user to `--emit`. It is for generated data, where there is no INPUT to rewrite
    /// and so no other next step.
    SuggestEmit,
}

/// Returns the sentences of [`Remark::SecondCopies`].
fn second_copies(copies: &[(Layout, String, f64, f64)]) -> String {
    let mut offers = Vec::new();
    for (layout, read, seconds, gain) in copies {
        offers.push(format!(
            "in {layout} would read {read} in about {}, {}x faster",
            duration(*seconds),
            rough(*gain)
        ));
    }
    let offers = offers.join("; one ");
    format!("No one layout is best for all reads. A second copy {offers}.")
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ChangeIsForced => f.write_str(
                "The flags or the limits rule out the layout that it has now, and nothing that they \
                 allow was clearly faster.",
            ),
            Self::FewPlaces(workload) => write!(
                f,
                "The gain of {workload} depends on where its few reads fall. More of them in --workloads narrow it."
            ),
            Self::OnlyCompressed => f.write_str(ONLY_COMPRESSED),
            Self::LeftOut { arrays, reason } => {
                write!(f, "Left as it is: {}, since {reason}.", listed(arrays.iter().cloned(), 3))
            }
            Self::NeedsPlugin(codec) => {
                write!(f, "With {codec}, the file {}.", Violation::Plugin(codec.clone()).effect())
            }
            Self::BecomesDense => write!(f, "This {}.", Violation::Dense.effect()),
            Self::BecomesCsc => f.write_str(CSC_DRAWBACKS),
            Self::RawIsUnchanged => f.write_str(
                "raw/X keeps its encoding, and Scanpy reads genes from there by default. To tune it \
                 too, add --array X --array raw/X.",
            ),
            Self::SettingAlone { how, gain } => write!(
                f,
                "With no rewrite, reading it {how} is about {}x faster than by default. The times \
                 before include that.",
                rough(*gain)
            ),
            Self::FewChunks(arrays) => write!(
                f,
                "Fewer chunks for {} make the dataset quicker to open.",
                listed(arrays.iter().cloned(), 3)
            ),
            Self::FewerObjects(arrays) => write!(
                f,
                "To meet --max-objects, fewer objects also hold {}.",
                listed(arrays.iter().cloned(), 3)
            ),
            Self::UnseenReads(bytes) => write!(
                f,
                "The program read about {} that the recording does not show, so this advice may miss \
                 what is slow. To time the program itself: chunkbench tune INPUT --rerun -- COMMAND {{}}",
                size(*bytes)
            ),
            Self::RuledOutByProgram { layout, reason } => {
                write!(f, "{layout} is ruled out, since on it your program {reason}.")
            }
            Self::ProgramObjects(reason) => write!(
                f,
                "Your program must be changed first: on a copy, it {reason}. The flags rule out the layout that it works with."
            ),
            Self::BestCopy { layout, gain } => {
                write!(f, "On the best, {layout}, it ran {}x as fast.", rough(*gain))?;
                if layout.encoding == Encoding::Csc {
                    write!(f, " {CSC_DRAWBACKS}")?;
                }
                Ok(())
            }
            Self::PrintsOtherwise(difference) => write!(
                f,
                "On the copy, your program printed {difference}. The values are the same, so unless \
                 that shows the layout, look at why."
            ),
            Self::NoRealRuns(reason) => {
                write!(f, "The program itself did not choose the layout: {reason}.")
            }
            Self::ApplyRefuses(reason) => write!(f, "`apply` cannot write it: {reason}."),
            Self::InspectWarns { reason, alternative, is_close } => {
                write!(f, "`inspect` will warn that {reason}. ")?;
                match alternative {
                    None => f.write_str("No layout without a warning came close."),
                    Some((layout, _)) if *is_close => write!(
                        f,
                        "{layout} has no warning and came close, but a larger --budget is needed to confirm it."
                    ),
                    Some((layout, slowdown)) => write!(
                        f,
                        "The best layout without a warning, {layout}, took {}x as long.",
                        rough(*slowdown)
                    ),
                }
            }
            Self::HeldBack { name, gain, violations } => {
                let flags: Vec<String> = violations.iter().map(Violation::flag).collect();
                write!(
                    f,
                    "{name} would read {}x faster still, but it {}. To allow it, add {}.",
                    rough(*gain),
                    listed(violations.iter().map(Violation::effect), 5),
                    flags.join(" ")
                )
            }
            Self::SecondCopies(copies) => f.write_str(&second_copies(copies)),
            Self::HowToRead(sentence) => f.write_str(sentence),
            Self::NoCode { target, reason } => write!(f, "There is no {target} code for it: {reason}."),
            Self::SuggestEmit => f.write_str(
                "--emit anndata, xarray, h5py or zarr prints the call that creates an array in this layout.",
            ),
        }
    }
}

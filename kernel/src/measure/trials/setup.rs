//! The conditions under which all trials of one array are timed.
//!
//! A **candidate** is a layout with its read chunks, and a **trial** is a candidate that is being
//! timed.
//!
//! **Read chunks** are the blocks that one task of a reader reads. The **budget** is the time limit
//! of the whole search. INPUT is the user's dataset. A **link** is a simulated network. A
//! **recorded program** is a user's program whose reads serve as the workloads.
//!
//! A **reader** is the library whose reads are timed, such as h5py. A **workload** is a pattern of
//! reads, such as `sum_axis0`. The **bucket** is a remote store, such as `--store s3://bucket`. A
//! sparse matrix's **stored values** are the entries that it holds, as opposed to the zeros that it
//! leaves out.

use std::time::Instant;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::prices::{MonthlyCost, Prices};
use chunkbench_model::recording::ReadKind;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::{Op, Workload, WorkloadJob};

use crate::Stop;
use crate::measure::stores::StoreSettings;
use crate::measured_array::MeasuredArray;
use crate::plan::{PlannedCase, ReadingSettings};
use crate::reader::{self, ReadChunks, ReaderName};

/// A layout, and the blocks to read it in.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Candidate {
    pub(crate) layout: Layout,
    /// `None` is the reader's default.
    pub(crate) read_chunks: Option<ReadChunks>,
}

impl From<Layout> for Candidate {
    fn from(layout: Layout) -> Self {
        Self {
            layout,
            read_chunks: None,
        }
    }
}

impl Candidate {
    /// The shape of the block that one task of the reader reads.
    pub(crate) fn block(&self, setup: &TimingSetup) -> Dims {
        let reader = setup.reader(self.layout.format);
        reader.block(
            self.read_chunks.as_ref(),
            &self.layout,
            &setup.shape,
            setup.dtype,
        )
    }

    /// Whether the reader reads this candidate through Dask.
    pub(crate) fn uses_dask(&self, setup: &TimingSetup) -> bool {
        setup
            .reader(self.layout.format)
            .uses_dask(self.read_chunks.as_ref())
    }

    /// Returns what the reader fetches from the array to answer a selection.
    ///
    /// Dask hands a plain slice on to a dense Zarr array or to xarray. In every other case it loads
    /// each block that the selection touches, and picks the values in memory.
    pub(crate) fn fetched(&self, setup: &TimingSetup, selection: &Selection) -> Selection {
        let layout = &self.layout;
        let has_list = selection.0.iter().any(|pick| matches!(pick, Pick::List(_)));
        let is_hdf5_on_cluster =
            !layout.format.is_zarr() && setup.reader(layout.format).is_cluster();
        let loads_blocks = has_list || is_hdf5_on_cluster || layout.encoding != Encoding::Dense;
        if !loads_blocks || !self.uses_dask(setup) {
            return selection.clone();
        }
        let block = self.block(setup);
        let picks = selection.0.iter().enumerate();
        Selection(
            picks
                .map(|(axis, pick)| pick.whole_cells(block[axis], setup.shape[axis]))
                .collect(),
        )
    }
}

/// A workload, with the selections that it makes on the array.
pub(crate) struct TimedWorkload {
    pub(crate) workload: Workload,
    /// How much the workload counts beside the others: 3 for `sum_axis0@3`.
    pub(crate) weight: f64,
    /// The workload's selections on this array, with the arithmetic to do on them.
    pub(crate) job: WorkloadJob,
    /// The reads of a recorded program that the workload stands for, or `None` if it is not from
    /// one.
    pub(crate) recorded: Option<ReadKind>,
}

impl TimedWorkload {
    /// How often the workload counts in a sum of times or prices: as often as a recorded program
    /// ran such reads, or else its weight.
    pub(crate) fn times(&self) -> f64 {
        self.recorded
            .as_ref()
            .map_or(self.weight, |kind| kind.times)
    }

    /// What a workload that reads costs in a month, given the requests and bytes of one run.
    pub(crate) fn cost_of_reading(
        &self,
        prices: &Prices,
        [requests, bytes]: [f64; 2],
    ) -> MonthlyCost {
        let times = self.recorded.as_ref().map_or(1.0, |kind| kind.times);
        prices.of_reading(times * requests, times * bytes)
    }

    /// What a workload that writes costs in a month. Its appends are made once. Writing the whole
    /// array is what publishing does, and costs nothing more.
    pub(crate) fn cost_of_writing(&self, prices: &Prices, layout: &Layout) -> MonthlyCost {
        if self.job.op == Op::WriteAll {
            return MonthlyCost::default();
        }
        prices.of_writing(layout.appended_objects(&self.job.steps))
    }
}

/// The array, the workloads, the reader and the time limit that all trials share.
pub(crate) struct TimingSetup<'a> {
    pub(crate) array: &'a MeasuredArray,
    /// The shape that is timed, which `--sample` may have made smaller than INPUT's.
    pub(crate) shape: Dims,
    pub(crate) dtype: Dtype,
    /// How many values the array stores as a sparse matrix, or 0 if no sparse layout is tried.
    pub(crate) stored_values: u64,
    /// The `indptr` of the array as CSR and as CSC, where that is known.
    pub(crate) pointers: [Option<&'a [u64]>; 2],
    /// How many times larger all of INPUT is than `shape`.
    pub(crate) growth: f64,
    pub(crate) workloads: Vec<TimedWorkload>,
    /// Whether the workloads come from a recorded program.
    pub(crate) is_program: bool,
    /// The reader for all formats, or `None` for the usual Python library of each.
    pub(crate) reader: Option<ReaderName>,
    /// The settings that all timed reads share: the link, the state of the page cache, and the
    /// numbers of workers and requests. Each trial copies it, and fills in its own layout and
    /// reader.
    pub(crate) case: PlannedCase,
    pub(crate) reading: &'a ReadingSettings,
    pub(crate) stores: &'a StoreSettings,
    /// Whether HDF5 candidates are too large to upload to the bucket, and so are written to a local
    /// folder. See [`Self::stays_local`].
    pub(crate) hdf5_stays_local: bool,
    /// Byte ranges at most this many bytes apart are fetched in one request.
    pub(crate) merge_gap: u64,
    pub(crate) prices: &'a Prices,
    /// Seeds the order of the rounds.
    pub(crate) seed: u64,
    /// The number of final rounds, in which the best trials are timed again, if `--repeats` or
    /// `--quick` sets it. These rounds then run even past the budget.
    pub(crate) exact_rounds: Option<u64>,
    /// When the budget began.
    pub(crate) started: Instant,
    pub(crate) budget_s: f64,
    /// The most bytes that all trials together may take up in the store.
    pub(crate) scratch: u64,
    pub(crate) stop: &'a Stop,
}

impl TimingSetup<'_> {
    /// The reader with which layouts of this format are timed.
    pub(crate) fn reader(&self, format: FormatName) -> ReaderName {
        self.reader
            .clone()
            .unwrap_or_else(|| reader::usual_for(format))
    }

    /// Whether each request waits for a server, or for a simulated link.
    pub(crate) fn is_remote(&self) -> bool {
        self.case.link.is_some() || self.stores.stores.iter().any(StoreUrl::is_remote)
    }

    /// Whether this format's reader fetches more of a file than it is asked for. h5py does so when
    /// it reads through fsspec, which fetches large blocks. It uses fsspec for a remote store,
    /// behind a link, and when its requests are counted.
    pub(crate) fn reads_ahead(&self, format: FormatName) -> bool {
        let through_fsspec = self.is_remote() || self.reading.python.count_requests;
        format.features().one_file && self.reader(format).is_python() && through_fsspec
    }

    /// Whether layouts of this format are written to a local folder in place of the bucket. Each
    /// read of such a file also fetches as many bytes from the bucket, so that it takes the
    /// bucket's time.
    pub(crate) fn stays_local(&self, format: FormatName) -> bool {
        self.reads_ahead(format) && self.hdf5_stays_local
    }

    /// The array's uncompressed size in an encoding. A sparse value comes with a 4-byte index.
    pub(crate) fn bytes(&self, encoding: Encoding) -> u64 {
        if encoding == Encoding::Dense {
            self.dtype.bytes(volume(&self.shape))
        } else {
            self.dtype.bytes(self.stored_values) + 4 * self.stored_values
        }
    }

    /// The uncompressed size of one of a layout's chunks, or of one value if the layout is
    /// contiguous.
    pub(crate) fn chunk_bytes(&self, layout: &Layout) -> u64 {
        self.dtype.bytes(layout.chunks.as_deref().map_or(1, volume))
    }

    /// The shape that an encoding's chunks divide. A sparse matrix has one axis: its stored values.
    pub(crate) fn stored_shape(&self, encoding: Encoding) -> Dims {
        if encoding == Encoding::Dense {
            self.shape.clone()
        } else {
            Dims::from_elem(self.stored_values.max(1), 1)
        }
    }

    /// Returns `indptr[line]`: how many values are stored before the row `line` (`major` 0) or the
    /// column `line` (`major` 1). Where `indptr` is not known, all rows or columns are taken to be
    /// equally full.
    pub(crate) fn pointer(&self, major: usize, line: u64) -> u64 {
        if let Some(pointers) = self.pointers[major] {
            return pointers[line as usize];
        }
        (u128::from(self.stored_values) * u128::from(line) / u128::from(self.shape[major])) as u64
    }

    /// The seconds of the budget that have passed.
    pub(crate) fn spent_s(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    /// Combines one time for each workload into the one time by which trials are compared: their
    /// weighted geometric mean. A recorded program waits for all of its reads, so its times are
    /// added up instead.
    pub(crate) fn overall(&self, seconds: impl IntoIterator<Item = f64>) -> f64 {
        let each = seconds.into_iter().zip(&self.workloads);
        if self.is_program {
            return each
                .map(|(seconds, workload)| seconds * workload.times())
                .sum();
        }
        let logs: f64 = each
            .map(|(seconds, workload)| seconds.ln() * workload.weight)
            .sum();
        let weights: f64 = self.workloads.iter().map(|workload| workload.weight).sum();
        (logs / weights).exp()
    }
}

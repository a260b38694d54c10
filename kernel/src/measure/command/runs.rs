//! The runs of the user's command on one dataset: how long each took, and what it printed.

use chunkbench_dataset::open::{Dataset, DatasetAddress};
use chunkbench_model::secrets::without_secrets;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::text::printable;
use chunkbench_model::units::duration;
use chunkbench_report::advice::PrintedOutput;
use chunkbench_report::stats::median;
use chunkbench_storage::host::page_cache::{Cache, CachedFiles};

use crate::recording::{FirstRun, ProgramRun, UserProgram};
use crate::{Result, Stop};

/// How one run of the command ended.
pub(crate) enum RunEnd {
    /// It succeeded.
    Done,
    /// It was stopped after this many seconds.
    TimedOut(f64),
    /// It ended with an exit code other than 0.
    Failed {
        exit_code: i32,
        /// The end of its standard error.
        stderr: String,
    },
}

impl RunEnd {
    /// Returns what went wrong, in words that follow "the command". It is `None` after a success.
    pub(crate) fn mishap(&self) -> Option<String> {
        match self {
            Self::Done => None,
            Self::TimedOut(seconds) => {
                Some(format!("took over {}, and was stopped", duration(*seconds)))
            }
            Self::Failed { exit_code, stderr } => {
                let failure = format!("fails with exit code {exit_code}");
                Some(match stderr.lines().rfind(|line| !line.trim().is_empty()) {
                    Some(line) => {
                        format!("{failure}: {}", printable(&without_secrets(line.trim())))
                    }
                    None => failure,
                })
            }
        }
    }
}

/// The command's successful runs on one dataset.
pub(crate) struct DatasetRuns {
    /// The path or URL that stands in for the command's `{}`.
    pub(crate) address: String,
    /// The time of each run.
    pub(crate) seconds: Vec<f64>,
    /// The standard output of each run, with `{}` in place of the dataset's address.
    printed: Vec<String>,
    /// The dataset's files, and the state of the page cache to bring them to before each run. With
    /// `None`, the cache is left as it is.
    cache: Option<(CachedFiles, Cache)>,
}

impl DatasetRuns {
    /// Starts with no runs on the dataset at `address`. `cache` is the value of `--cache`, which
    /// does not apply to a dataset on a server.
    pub(crate) fn new(address: &DatasetAddress, cache: Option<Cache>, stop: &Stop) -> Result<Self> {
        let is_local = !StoreUrl::of_dataset(&address.url).is_remote();
        let cache = match cache {
            Some(cache) if is_local => Some((Dataset::open(address, stop)?.cached_files()?, cache)),
            _ => None,
        };
        Ok(Self {
            address: address.url.clone(),
            seconds: Vec::new(),
            printed: Vec::new(),
            cache,
        })
    }

    /// Runs the command once more. `first` has the standard input to give it.
    pub(crate) fn run(
        &mut self,
        program: &UserProgram,
        first: &FirstRun,
        timeout_s: f64,
    ) -> Result<RunEnd> {
        if let Some((files, cache)) = &mut self.cache {
            files.bring_to(*cache, &program.stop)?;
        }
        Ok(match program.time(&self.address, first, timeout_s)? {
            Some(ran) => self.add(ran),
            None => RunEnd::TimedOut(timeout_s),
        })
    }

    /// Keeps the time and the output of a run, if it succeeded.
    pub(crate) fn add(&mut self, ran: ProgramRun) -> RunEnd {
        let [stdout, stderr] = ran.printed;
        if ran.exit_code != 0 {
            return RunEnd::Failed {
                exit_code: ran.exit_code,
                stderr,
            };
        }
        self.seconds.push(ran.seconds);
        // A program may print its dataset's path, which must not count as a difference.
        self.printed.push(stdout.replace(&self.address, "{}"));
        RunEnd::Done
    }

    /// Returns the median time of the runs, which is infinite before the first.
    pub(crate) fn median_s(&self) -> f64 {
        median(self.seconds.iter().copied()).unwrap_or(f64::INFINITY)
    }

    /// Compares what the command printed here with what it printed on the `original` dataset. A
    /// difference means something only once the original has had two runs.
    pub(crate) fn printed_against(&self, original: &Self) -> PrintedOutput {
        PrintedOutput::compare(&original.printed, &self.printed)
    }
}

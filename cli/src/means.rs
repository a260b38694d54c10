//! The flags that say what `apply`, `verify` and `append` may use to work on whole datasets.

#[derive(clap::Args)]
pub(crate) struct MeansFlags {
    /// The most memory to use, beside 100 MiB for the program [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    max_memory: Option<String>,
    /// Where temporary files go, if --max-memory is too small for the job [default for apply:
    /// OUTPUT's folder, or the current one]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<String>,
    /// Threads [default: all cores]
    #[arg(long, value_name = "N")]
    workers: Option<String>,
    /// The most requests in flight at once [default: as many as fill the link]
    #[arg(long, value_name = "N")]
    in_flight: Option<String>,
    /// The Python interpreter in which the dataset's own library judges too [default: python3 on
    /// PATH]
    #[arg(long, value_name = "PATH")]
    pub(crate) python: Option<String>,
}

impl MeansFlags {
    /// Returns `others` and these flags, each as its name with its values.
    pub(crate) fn beside<'a>(
        &'a self,
        others: &[(&'a str, &'a [String])],
    ) -> Vec<(&'a str, &'a [String])> {
        let own = [
            ("max-memory", self.max_memory.as_slice()),
            ("work-dir", self.work_dir.as_slice()),
            ("workers", self.workers.as_slice()),
            ("in-flight", self.in_flight.as_slice()),
            ("python", self.python.as_slice()),
        ];
        [others, &own].concat()
    }
}

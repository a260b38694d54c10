//! `--each`: INPUT is many files that stay apart, and each is rewritten or verified by itself, under
//! the name that it has within INPUT's folder.

use std::path::Path;

use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units::MIB;
use chunkbench_storage::format::Location;
use chunkbench_storage::store::{self, StoredSize};
use chunkbench_storage::workspace::{Resources, Workspace};
use chunkbench_storage::{host, parallel};

use crate::apply::{Applied, ApplyAttempt, ApplyRequest, planned_objects};
use crate::open::{self, DatasetAddress};
use crate::verify::{Verdict, VerifyRequest, verify};
use crate::{Error, ErrorKind, Result, Stop};

/// Files are worked on side by side only as far as each gets this much memory.
const LEAST_MEMORY: u64 = 128 * MIB;

/// One of INPUT's files.
pub struct EachFile {
    /// Its path within INPUT's folder.
    pub name: String,
    /// Its own address.
    pub address: DatasetAddress,
    location: Location,
}

impl EachFile {
    /// Returns the address that the file has under another folder.
    pub fn under(&self, folder: &str) -> String {
        format!("{}/{}", folder.trim_end_matches('/'), self.name)
    }
}

/// The files that INPUT stands for.
pub struct FileTree {
    /// The files and Zarr stores, by name.
    pub files: Vec<EachFile>,
    /// A note on the files that hold no arrays, if there are any.
    pub note: Option<String>,
}

/// What has become of one file.
pub enum Rewritten {
    /// It was written now. `notes` are the remarks on it.
    Now {
        /// What was written and verified.
        applied: Box<Applied>,
        /// The remarks from before the writing.
        notes: Vec<String>,
    },
    /// Its copy was there already, and holds the same.
    Earlier,
}

impl FileTree {
    /// Lists the files. Fails if the address also asks to join them.
    pub fn find(address: &DatasetAddress, stop: &Stop) -> Result<Self> {
        if address.joining.concat.is_some() {
            return Err(
                Error::invalid("--each keeps the files apart, and --concat joins them")
                    .with_fix("leave out one of the two"),
            );
        }
        let name_input =
            |error: Error| error.within(StoreUrl::of_dataset(&address.url).safe_name("INPUT"));
        let found = address.find_files(stop).map_err(name_input)?;
        let each_file = |location: Location| EachFile {
            name: location.key.clone(),
            address: DatasetAddress {
                joining: address.joining.clone(),
                ..DatasetAddress::of(location.store.location(&location.key), address.access)
            },
            location,
        };
        let files: Vec<EachFile> = found.datasets.into_iter().map(each_file).collect();
        let mut names = std::collections::HashSet::new();
        if let Some(twice) = files.iter().find(|file| !names.insert(&file.name)) {
            return Err(
                Error::invalid(format!("two of the files are named {}", twice.name))
                    .with_fix("give their common folder, or a quoted glob"),
            );
        }
        Ok(Self {
            note: open::note_on_companions(&found.companions),
            files,
        })
    }

    /// Calls `work` for every file, on as many at once as there are threads. Each call gets its
    /// share of `resources`.
    fn side_by_side(
        &self,
        resources: &Resources,
        stop: &Stop,
        work: impl Fn(&EachFile, Resources) + Sync,
    ) -> Result<()> {
        let all = Workspace::within(resources, Path::new("."), stop)?;
        let workers = all.pool.current_num_threads();
        let affordable = (all.memory / LEAST_MEMORY).max(1) as usize;
        let at_once = workers.min(affordable).min(self.files.len());
        let share = Resources {
            max_memory: Some(all.memory / at_once as u64),
            workers: Some(workers.div_ceil(at_once)),
            ..resources.clone()
        };
        parallel::each(at_once, &self.files, |file| {
            stop.check()?;
            work(file, share.clone());
            stop.check()
        })
    }

    /// Fails if the folder `output` lies among INPUT's files, or holds one of them.
    fn check_apart(&self, input: &DatasetAddress, output: &StoreUrl) -> Result<()> {
        for url in input.urls() {
            open::check_outside(output, &url, "OUTPUT")?;
        }
        let is_inside =
            |file: &&EachFile| open::lies_in(&StoreUrl::of_dataset(&file.address.url), output);
        match self.files.iter().find(is_inside) {
            Some(file) => Err(Error::invalid(format!(
                "OUTPUT holds {}, which is part of INPUT",
                file.name
            ))
            .with_fix("choose a folder outside INPUT's")),
            None => Ok(()),
        }
    }

    /// Returns the request for one file. Advice for arrays that the file may lack counts for those
    /// that it has.
    pub fn request_for(request: &ApplyRequest, file: &EachFile) -> ApplyRequest {
        ApplyRequest {
            input: file.address.clone(),
            output: file.under(&request.output),
            is_one_of_many: true,
            ..request.clone()
        }
    }

    /// Rewrites every file into the folder that is the request's OUTPUT. `report` gets each file's
    /// outcome, on any thread. A file that fails does not stop the others.
    pub fn apply(
        &self,
        request: &ApplyRequest,
        report: &(dyn Fn(&EachFile, Result<Rewritten>) + Sync),
    ) -> Result<()> {
        let output = StoreUrl::of_dataset(&request.output);
        store::check_writable(&output)?;
        self.check_apart(&request.input, &output)?;
        self.side_by_side(&request.resources, &request.stop, |file, resources| {
            let own = ApplyRequest {
                resources,
                ..Self::request_for(request, file)
            };
            match rewrite(&own) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => report(file, outcome),
            }
        })
    }

    /// Compares every file with that of its name in the folder that is the request's NEW.
    pub fn verify(
        &self,
        request: &VerifyRequest,
        report: &(dyn Fn(&EachFile, Result<Verdict>) + Sync),
    ) -> Result<()> {
        self.side_by_side(&request.resources, &request.stop, |file, resources| {
            let own = VerifyRequest {
                old: file.address.clone(),
                new: DatasetAddress::of(file.under(&request.new.url), request.new.access),
                resources,
                ..request.clone()
            };
            report(file, verify(&own, &|_, _| {}));
        })
    }
}

/// Rewrites one file, unless an earlier run has done that.
fn rewrite(request: &ApplyRequest) -> Result<Rewritten> {
    let (folder, _) = StoreUrl::of_dataset(&request.output).split();
    if let Some(folder) = folder.path() {
        std::fs::create_dir_all(folder)
            .map_err(|error| host::file_error("create", folder, &error))?;
    }
    let refusal = match ApplyAttempt::begin(request) {
        Ok(attempt) => {
            let notes = attempt.notes().to_vec();
            let applied = Box::new(attempt.finish(&|_| {})?);
            return Ok(Rewritten::Now { applied, notes });
        }
        Err(refusal) => refusal,
    };
    // An earlier run explains only the refusal of OUTPUT's place, and none of the plan.
    planned_objects(request)?;
    let comparison = VerifyRequest {
        old: request.input.clone(),
        new: DatasetAddress::of(&request.output, request.input.access),
        resources: request.resources.clone(),
        python: request.python.clone(),
        stop: request.stop.clone(),
    };
    match verify(&comparison, &|_, _| {}) {
        Ok(verdict) if verdict.is_same() => Ok(Rewritten::Earlier),
        _ => Err(refusal),
    }
}

/// Returns the address of the largest of INPUT's files.
pub fn largest_file(address: &DatasetAddress, stop: &Stop) -> Result<String> {
    let mut largest = (0, String::new());
    for file in FileTree::find(address, stop)?.files {
        let size = StoredSize::of(&*file.location.store, &file.location.key)?;
        if size.bytes > largest.0 || largest.1.is_empty() {
            largest = (size.bytes, file.address.url);
        }
    }
    Ok(largest.1)
}

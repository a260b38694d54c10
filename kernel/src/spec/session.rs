//! Gives each layer of the kernel its part of a spec: opens the array and the stores, starts a
//! session, and records the settings in the result.
//!
//! A **spec** holds the settings of one command, from its flags and its config file. A **session**
//! holds the written layouts, the running readers and the growing result.
//!
//! INPUT is the user's dataset. A **plan** lists the layouts and the reads to time. A dataset's
//! **main array** is the one that is used when the user names none.
//!
//! A **reader** is the library whose reads are timed, such as h5py. A **workspace** holds the
//! threads, the temporary folder and the stop signal to work with.

use std::sync::Arc;

use chunkbench_dataset::open::{Dataset, DatasetAddress};
use chunkbench_model::axis::Axis;
use chunkbench_model::record::Run;
use chunkbench_model::secrets::without_secrets;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units;
use chunkbench_model::workload::Workload;
use chunkbench_storage::host;
use chunkbench_storage::workspace::{DEFAULT_MERGE_GAP, Workspace};
use serde_json::Value;

use super::Spec;
use super::table::{Arity, SETTINGS};
use crate::Result;
use crate::measure::{Event, Record, RunStore, Session, WrittenLayouts};
use crate::measured_array::{MeasuredArray, Sampling};
use crate::plan::{Plan, PlanSettings};
use crate::reader::ReaderContext;

/// Opens the dataset at `address`. An error begins with `name`, less any secrets in it.
fn open_dataset(
    address: &DatasetAddress,
    name: &StoreUrl,
    workspace: &Workspace,
) -> Result<Arc<Dataset>> {
    let dataset = Dataset::open(address, &workspace.stop);
    dataset
        .map(Arc::new)
        .map_err(|error| error.within(name.safe_name("INPUT")))
}

impl Spec {
    /// Opens the one array that the settings describe: one of INPUT's, or generated data.
    pub(crate) fn open_array(&self, workspace: &Workspace) -> Result<MeasuredArray> {
        let (Some(name), Some(address)) = (&self.data.input, self.input_address()) else {
            return MeasuredArray::generated(&self.data, self.workloads.params.seed, workspace);
        };
        let dataset = open_dataset(&address, name, workspace)?;
        self.data.check_not_generated()?;
        MeasuredArray::of_dataset(&dataset, name, self.data.one_array()?, workspace)
    }

    /// Opens an array of any dataset. An empty `path` stands for its main array.
    pub(crate) fn open_array_at(
        &self,
        url: &str,
        path: &str,
        workspace: &Workspace,
    ) -> Result<MeasuredArray> {
        let name = StoreUrl::of_dataset(url);
        let address = DatasetAddress::of(url, self.stores.access);
        let dataset = open_dataset(&address, &name, workspace)?;
        let path = if path.is_empty() {
            None
        } else {
            Some(path.trim_matches('/'))
        };
        MeasuredArray::of_dataset(&dataset, &name, path, workspace)
    }

    /// The settings that planning needs, with the limits of this machine.
    pub(crate) fn for_planning(&self) -> PlanSettings<'_> {
        PlanSettings {
            layouts: &self.layouts,
            reading: &self.reading,
            base: self.run.base.as_ref(),
            in_place: self.data.in_place,
            quick: self.run.quick,
            cores: host::cores(),
            memory: host::memory(),
            memory_budget: host::memory_budget(),
            stop: &self.stop,
        }
    }

    /// Returns the settings for cutting a large array down to the piece that is timed (`--sample`).
    /// `workloads` come with their weights. `dry` is for `--dry-run`, which estimates what would
    /// take long to count.
    pub(crate) fn for_sampling<'a>(
        &'a self,
        workloads: &'a [(Workload, f64)],
        dry: bool,
    ) -> Sampling<'a> {
        let chunks = &self.layouts.chunks;
        let quick = self.run.quick;
        Sampling {
            data: &self.data,
            settings: &self.workloads,
            workloads,
            chunks,
            quick,
            dry,
            stop: &self.stop,
        }
    }

    /// Opens the stores in which layouts are timed, and writes nothing yet. With `--in-place`, that
    /// is INPUT's own store. Also fails if the result file (`--output`) would lie inside INPUT.
    pub(crate) fn open_stores(&self, array: &MeasuredArray) -> Result<Vec<RunStore>> {
        if let (Some(output), Some(input)) = (&self.run.output, &array.input) {
            input
                .dataset
                .check_outside(&StoreUrl::of_dataset(output), &format!("--output {output}"))
                .map_err(|error| error.with_fix("choose another file"))?;
        }
        match (&self.data.input, &array.input) {
            (Some(address), Some(input)) if self.data.in_place => {
                Ok(vec![RunStore::in_place(address, input, &self.stores)?])
            }
            (_, input) => RunStore::open_all(&self.stores, input.as_ref(), &self.stop),
        }
    }

    /// The settings that readers are started with.
    pub(crate) fn for_readers(&self, stores: Vec<StoreUrl>) -> ReaderContext {
        ReaderContext {
            python: self.reading.python.clone(),
            workloads: self
                .workloads
                .given
                .iter()
                .map(|(workload, _)| workload.clone())
                .collect(),
            stores,
            simulated: self.reading.links.iter().any(Option::is_some),
            in_flight_given: !self.reading.in_flight.is_empty(),
            access: self.stores.access,
            files: self.workloads.files.clone(),
            stop: self.stop.clone(),
        }
    }

    /// A session that carries out a plan on these stores.
    pub(crate) fn session<'a>(
        &self,
        plan: Plan,
        array: &'a MeasuredArray,
        stores: Vec<RunStore>,
        workspace: Workspace,
        on_event: &'a mut dyn FnMut(Event),
    ) -> Session<'a> {
        let readers = self.for_readers(plan.stores.clone());
        let record = Record::start(&self.record, &self.workloads.params, &array.record);
        let layouts = WrittenLayouts::new(
            array,
            stores,
            workspace,
            self.workloads.params.seed,
            self.stores.force,
        );
        Session::new(plan, record, layouts, readers, on_event)
    }

    /// Saves the settings in the result `run`, without secrets. For a setting that was not given
    /// and that a run can vary, such as `--chunks`, it saves the values that were measured.
    pub(crate) fn record_in(&self, run: &mut Run) {
        for setting in SETTINGS {
            // An axis is a setting whose value can differ from one timing of a run to another.
            let axis = setting
                .name
                .parse::<Axis>()
                .ok()
                .filter(|_| setting.arity == Arity::Many);
            let value: Value = match (self.given(setting.name), axis) {
                ([], Some(axis)) => axis.values(&run.cases).into(),
                ([], None) => continue,
                _ if setting.arity == Arity::Switch => self.is_on(setting.name).into(),
                ([one], _) if setting.name == "input" => StoreUrl::of_dataset(one).as_str().into(),
                (several, _) if setting.name == "input" => {
                    let urls = several.iter().map(|one| StoreUrl::of_dataset(one));
                    urls.map(|url| url.as_str().to_owned()).collect()
                }
                ([one], _) if setting.arity != Arity::Many => without_secrets(one).into(),
                (several, _) => several.iter().map(|value| without_secrets(value)).collect(),
            };
            if value.as_array().is_none_or(|values| !values.is_empty()) {
                run.spec.insert(setting.name.into(), value);
            }
        }
        // Dask's scheduler may have been taken from a recording of the user's program and not from
        // a flag, in which case the loop above has missed it.
        if let Some(scheduler) = &self.reading.python.scheduler {
            run.spec
                .insert("scheduler".into(), without_secrets(scheduler).into());
        }
        run.spec.insert(
            "merge-gap".into(),
            units::exact_size(self.stores.merge_gap.unwrap_or(DEFAULT_MERGE_GAP)).into(),
        );
    }
}

//! `chunkbench run INPUT -- COMMAND {}`: writes a whole copy of INPUT in each layout of the grid, and
//! times the user's command on each copy. The `{}` stands for the copy's path.
//!
//! INPUT is the user's dataset. The **grid** is every combination of the layout flags. The command
//! never runs on INPUT itself: INPUT's own layout gets a copy too.

use std::ffi::OsString;
use std::sync::Arc;

use chunkbench_dataset::apply::ApplyRequest;
use chunkbench_dataset::convention;
use chunkbench_dataset::layout::LayoutRequest;
use chunkbench_dataset::open::{Dataset, DatasetAddress};
use chunkbench_model::layout::Layout;
use chunkbench_model::random::digest;
use chunkbench_model::record::{COMMAND, Case};
use chunkbench_model::store_url::{StoreKind, StoreUrl};
use chunkbench_model::units::size;
use chunkbench_storage::workspace::Workspace;

use crate::measure::command::{CommandGrid, DatasetRuns, ScratchCopies};
use crate::measure::{Event, Policy, Record, Report};
use crate::measured_array::MeasuredArray;
use crate::recording::UserProgram;
use crate::spec::Spec;
use crate::{Error, Result, plan};

/// The flags of `run` that say how our own readers read, and so cannot apply to a command.
const NOT_FOR_A_COMMAND: [&str; 11] = [
    "workloads",
    "reader",
    "read-chunks",
    "network",
    "in-place",
    "sample",
    "shape",
    "work-dir",
    "count-requests",
    "base",
    "dry-run",
];

/// Fails unless the settings and the command can be used together.
fn check(spec: &Spec, program: &UserProgram) -> Result<()> {
    spec.check_not_for_tune()?;
    if !program.takes_a_dataset() {
        return Err(
            Error::invalid("the command has no {} for the dataset's path")
                .with_fix("add one, as in: -- Rscript analysis.R {}"),
        );
    }
    let is_given = |name: &&str| !spec.given(name).is_empty();
    if let Some(flag) = NOT_FOR_A_COMMAND.into_iter().find(is_given) {
        return Err(Error::invalid(format!(
            "--{flag} cannot apply to a command, which runs on whole copies and reads in its own way"
        ))
        .with_fix("leave it out"));
    }
    if spec.reading.caches.len() > 1 {
        return Err(
            Error::invalid("a command is timed with one --cache at a time")
                .with_fix("give warm or cold"),
        );
    }
    let is_memory = |store: &StoreUrl| *store.kind() == StoreKind::Memory;
    if spec.stores.stores.iter().any(is_memory) {
        return Err(Error::invalid("a command cannot reach --store memory")
            .with_fix("choose a folder, such as one in /dev/shm"));
    }
    Ok(())
}

/// Opens the largest of the arrays that `apply` would change. The default grid is made for it, and
/// the result names each copy by its layout.
fn largest_array(spec: &Spec, workspace: &Workspace) -> Result<MeasuredArray> {
    let (Some(name), Some(address)) = (&spec.data.input, spec.input_address()) else {
        return Err(Error::invalid("a command needs an INPUT")
            .with_fix("name it first: chunkbench run FILE -- Rscript analysis.R {}"));
    };
    let dataset = Arc::new(Dataset::open(&address, &spec.stop)?);
    let described = dataset.as_file("", workspace)?.container.describe()?;
    let arrays = convention::arrays(&described);
    let selected = convention::select_arrays(&spec.data.arrays, &described, &arrays)?;
    let all = selected.named.iter().chain(&selected.implied);
    let largest = all.rev().max_by_key(|array| array.bytes);
    MeasuredArray::of_dataset(&dataset, name, largest.map(|array| &*array.path), workspace)
}

/// Returns the request for each copy, with the layout that it gives to `array`. The first leaves
/// the dataset as it is. No layout comes twice.
fn layouts(
    spec: &Spec,
    array: &mut MeasuredArray,
    workspace: &Workspace,
) -> Result<Vec<(LayoutRequest, Layout)>> {
    let settings = spec.for_planning();
    let mut facts = array.facts();
    if plan::needs_stored_values(&settings, &facts) {
        let may_estimate = true;
        facts.stored_values = Some(array.count_stored(may_estimate, workspace)?);
    }
    let own = facts.current.clone();
    let mut all = Vec::from_iter(own.map(|own| (LayoutRequest::default(), own)));
    for (mut request, layout) in plan::layout_requests(&settings, &facts)? {
        // Otherwise the request would give this array's encoding to all the others.
        if layout.encoding == array.encoding() {
            request.encoding = None;
        }
        if all.iter().all(|(_, known)| *known != layout) {
            all.push((request, layout));
        }
    }
    Ok(all)
}

/// Writes one copy, and returns its case with no runs yet. `request` and `layout` are an entry of
/// [`layouts`].
fn write_case(
    spec: &Spec,
    copies: &mut ScratchCopies,
    (request, layout): &(LayoutRequest, Layout),
    blank: &Case,
) -> Result<(Case, DatasetRuns, Vec<String>)> {
    let request = ApplyRequest {
        layout: request.clone(),
        ..spec.apply_request("")?
    };
    let copy = copies
        .write(&request, &spec.name_of_copy(layout.format))
        .map_err(|error| error.within(format!("writing {layout}")))?;
    let address = DatasetAddress::of(copy.address.clone(), spec.stores.access);
    let cache = spec.reading.caches.first().copied();
    let case = Case {
        layout: layout.saved(),
        store: copies.store.url.clone(),
        cache: cache.map(|cache| cache.to_string()).unwrap_or_default(),
        location: copy.address,
        stored_bytes: Some(copy.applied.bytes),
        objects: Some(copy.applied.objects),
        write_s: Some(copy.write_s),
        ..blank.clone()
    };
    let changed = copy.applied.chosen.into_iter().map(|array| array.path);
    let runs = DatasetRuns::new(&address, cache, &spec.stop)?;
    Ok((case, runs, changed.collect()))
}

/// Writes a whole copy of INPUT in each layout of the spec's grid and in each of its stores, times
/// `command` on them, and compares what it prints. Errors are as for [`run`](crate::run).
pub fn run_command(
    spec: &Spec,
    command: &[OsString],
    mut on_event: impl FnMut(Event),
) -> Result<Report> {
    let program = UserProgram {
        words: command.to_vec(),
        stop: spec.stop(),
    };
    check(spec, &program)?;
    let workspace = spec.stores.workspace(&spec.stop)?;
    let mut array = largest_array(spec, &workspace)?;
    let layouts = layouts(spec, &mut array, &workspace)?;
    let record = Record::start(&spec.record, &spec.workloads.params, &array.record);
    let mut stores = Vec::new();
    for store in spec.open_stores(&array)? {
        let run_id = &record.run().run_id;
        stores.push(ScratchCopies::claim(
            store,
            run_id,
            &spec.stop,
            &mut on_event,
        )?);
    }
    let outcome = time_copies(spec, &program, &layouts, &mut stores, record, &mut on_event);
    for copies in stores {
        copies.release(&mut on_event);
    }
    outcome
}

/// Writes the copies into the claimed `stores`, and times the program on them.
fn time_copies(
    spec: &Spec,
    program: &UserProgram,
    layouts: &[(LayoutRequest, Layout)],
    stores: &mut [ScratchCopies],
    record: Record,
    on_event: &mut dyn FnMut(Event),
) -> Result<Report> {
    // What all cases have in common. With the digest, only runs of one command are ever compared.
    // The command itself is not saved, since its arguments may hold a password.
    let blank = Case {
        network: "none".into(),
        reader: COMMAND.into(),
        read_chunks: "default".into(),
        workload: COMMAND.into(),
        weight: 1.0,
        digest: format!("{:016x}", digest(&program.spelled_for("{}"))),
        ..Case::default()
    };
    let current = Case {
        current: true,
        ..blank.clone()
    };
    on_event(Event::Preparing("copying the dataset"));
    let (case, runs, _) = write_case(spec, &mut stores[0], &layouts[0], &current)?;
    let copies = (layouts.len() * stores.len()) as u64;
    let needed = case.stored_bytes.unwrap_or(0).saturating_mul(copies);
    if spec.stores.max_scratch.is_some_and(|most| needed > most) {
        return Err(Error::invalid(format!(
            "the {copies} copies would take about {}, and are all needed at once",
            size(needed)
        ))
        .with_fix("raise --max-scratch, or give fewer layouts"));
    }
    let timeout_s = spec.reading.python.timeout.unwrap_or(f64::INFINITY);
    let mut grid = CommandGrid::start(program, timeout_s, record, (case, runs), on_event)?;

    let mut changed_arrays = Vec::new();
    for (store, copies) in stores.iter_mut().enumerate() {
        // The first store has its copy of INPUT's own layout already.
        for (index, entry) in layouts.iter().enumerate().skip(usize::from(store == 0)) {
            (grid.on_event)(Event::Preparing(&format!("writing {}", entry.1)));
            let blank = if index == 0 { &current } else { &blank };
            let (case, runs, changed) = write_case(spec, copies, entry, blank)?;
            grid.add((case, runs));
            if !changed.is_empty() {
                changed_arrays = changed;
            }
        }
    }
    let run = grid.record.run_mut();
    spec.record_in(run);
    // `apply --from` gives the fastest layout to these arrays.
    run.spec.insert("array".into(), changed_arrays.into());
    grid.measure(spec.exact_rounds().map_or(Policy::Rank, Policy::Exactly))
}

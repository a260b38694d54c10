//! `clean`: removing the files that a killed `run` or `apply` left behind, including an unfinished
//! OUTPUT.
//!
//! Each of these commands keeps its working files in a folder, the *scratch prefix*. A *marker*
//! file in it holds the ID of the *attempt*, which is one run of the command. We remove only what
//! such a marker proves to be ours. Any other file is *foreign*, and stays.

use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::store::{
    self, Access, Leftover, OwnedStore, StoredSize, child, find_attempt, has_marker,
};

use super::foreign::ForeignObjects;
use super::held_back;
use super::place::{self, OutputPlace, Publishing, is_scratch_of_output};
use crate::{Result, Stop, append_scratch};

/// Removes the leftovers at an address. The address may be a store in which `run` wrote its copies,
/// an unfinished OUTPUT, or a folder with unfinished OUTPUTs. With `dry_run`, leftovers are only
/// counted.
///
/// `report` is called once for each leftover, with what was removed or with an error. Such an error
/// does not stop the cleaning of the others.
pub fn clean(
    address: &str,
    access: Access,
    dry_run: bool,
    report: &mut dyn FnMut(Result<Leftover>),
) -> Result<()> {
    let open = |url: &StoreUrl| store::open(url, access, &Stop::default());
    let url = StoreUrl::of_dataset(address);
    let (parent, name) = url.split();
    let parent = open(&parent)?;
    let scratch = if is_scratch_of_output(name) {
        name.to_owned()
    } else {
        place::scratch_beside(name)
    };
    // The address may be an unfinished OUTPUT, with a scratch prefix beside it. Credentials may
    // cover only the address itself, so a failure to look beside it is no error.
    if !name.is_empty() && has_marker(&*parent, &scratch).unwrap_or(false) {
        let place = OutputPlace::of_scratch(parent, &scratch);
        report(clean_output(&place, dry_run));
        return Ok(());
    }
    // Otherwise the address is a folder, which may hold several unfinished OUTPUTs.
    let store = open(&url)?;
    let inside = place::scratch_inside();
    for folder in store.folders("")? {
        if is_scratch_of_output(&folder) {
            let place = OutputPlace::of_scratch(store.clone(), &folder);
            report(clean_output(&place, dry_run));
        } else if url.is_remote() && has_marker(&*store, &child(&folder, &inside))? {
            // A Zarr OUTPUT in a bucket has its scratch prefix inside it.
            let output = open(&store.location(&folder).into())?;
            let place = OutputPlace::of_scratch(output, &inside);
            report(clean_output(&place, dry_run));
        }
    }
    if let Some(key) = append_scratch::half_published(&*store) {
        report(Ok(Leftover {
            location: store.location(&key),
            kept_because: Some("an append has not finished; run it again".into()),
            ..Leftover::default()
        }));
        let is_handled =
            |name: &str| is_scratch_of_output(name) || append_scratch::is_scratch(name);
        return store::clean(address, access, dry_run, is_handled, report);
    }
    // The leftovers of `run` remain. This call skips the scratch prefixes that were handled above.
    store::clean(address, access, dry_run, is_scratch_of_output, report)
}

/// Finds the files of an attempt's unfinished dataset. Returns `None` if the dataset is not in the
/// store, as with an HDF5 file that was never uploaded. Also returns `None` if the dataset was
/// published (made readable at OUTPUT), since it then belongs to the user.
fn unpublished_files(place: &OutputPlace, attempt: &str) -> Result<Option<Box<dyn OwnedStore>>> {
    let store = &*place.store;
    Ok(match place.publishing {
        Publishing::Rename => Some(Box::new(place.owned_files())),
        Publishing::Upload => None,
        Publishing::Metadata => {
            let is_published = store.get(&place.publishing_note())?.is_some()
                && held_back::root_document(store)?.is_some();
            if is_published {
                None
            } else {
                // Nothing will be uploaded, so no memory is needed for that.
                let memory = 0;
                Some(Box::new(place.owned_objects(attempt, memory)?))
            }
        }
    })
}

/// Removes one unfinished OUTPUT with its scratch prefix, unless its `apply` is still running.
fn clean_output(place: &OutputPlace, dry_run: bool) -> Result<Leftover> {
    let store = &*place.store;
    let mut leftover = Leftover {
        location: store.location(&place.scratch),
        ..Leftover::default()
    };
    let Some(found) = find_attempt(store, &place.scratch)? else {
        return Ok(Leftover {
            kept_because: Some("no marker shows that a run made it".into()),
            ..leftover
        });
    };
    if found.sign_of_life.is_some() {
        return Ok(Leftover {
            kept_because: found.sign_of_life,
            ..leftover
        });
    }
    // While we hold the claim, no `apply` can resume what is being removed.
    let scratch = if dry_run { None } else { Some(place.claim()?) };
    let attempt = scratch
        .as_ref()
        .map_or(&*found.id, |scratch| scratch.attempt());
    let mut totals = StoredSize::default();
    let mut foreign = ForeignObjects::default();
    if let Some(owned) = unpublished_files(place, attempt)? {
        let mut note_foreign = |key: &str| foreign.add(store.location(key));
        if dry_run {
            totals = owned.count_own(&mut note_foreign)?;
        } else {
            // The journal is removed first, so that it never lists objects that are gone.
            super::journal::delete(store, &place.scratch)?;
            totals = owned.remove_own(&mut note_foreign)?;
        }
        if place.publishing == Publishing::Metadata {
            // OUTPUT is the whole store, whose root has the empty key.
            leftover.location = store.location("");
        }
    }
    // On a disk, the unfinished dataset lies inside the scratch prefix, and has been counted above.
    let staged = place.staged();
    store.walk(&place.scratch, &mut |key, size| {
        if !key.starts_with(&staged) {
            totals.add(size);
        }
    })?;
    if let Some(scratch) = scratch {
        foreign.add_unless_named(place::remove_scratch(scratch)?);
    }
    Ok(Leftover {
        objects: totals.objects,
        bytes: totals.bytes,
        foreign: foreign.left_alone_note(),
        ..leftover
    })
}

//! `clean`: removing what killed runs left, and an OUTPUT that `apply` did not finish.

use chunkbench_model::store_url::StoreUrl;

use super::held_back;
use super::output::{INSIDE, beside, empty_but_for};
use crate::format::Stored;
use crate::store::{self, Access, Leftover, SCRATCH_PREFIX, Store, child, clean_prefix, has_marker};
use crate::{Result, Stop};

/// Removes what was abandoned at an address: a run's store, an unfinished OUTPUT, or the folder of one.
/// Each leftover is reported when it has been dealt with, and one that fails does not stop the rest.
pub fn clean(address: &str, access: Access, dry_run: bool, report: &mut dyn FnMut(Result<Leftover>)) -> Result<()> {
    let (url, stop, inside) = (StoreUrl::of_dataset(address), Stop::default(), format!("{SCRATCH_PREFIX}{INSIDE}"));
    let (parent, name) = url.split();
    let (parent, own) = (store::open(&parent, access, &stop)?, format!("{SCRATCH_PREFIX}{}", beside(name)));
    // Credentials may cover only the address itself, so a failure to look beside it is no error.
    if !name.is_empty() && has_marker(&*parent, &own).unwrap_or(false) {
        report(clean_beside(&*parent, &own, dry_run));
        return Ok(());
    }
    if url.is_remote() {
        let store = store::open(&url, access, &stop)?;
        let folders = store.folders("")?;
        if folders.contains(&inside) && has_marker(&*store, &inside)? {
            report(clean_in_place(&*store, &inside, dry_run));
            return Ok(());
        }
        for folder in folders {
            if !folder.starts_with(SCRATCH_PREFIX) && has_marker(&*store, &child(&folder, &inside))? {
                let output = store::open(&store.location(&folder).into(), access, &stop)?;
                report(clean_in_place(&*output, &inside, dry_run));
            } else if !dry_run
                && folder.ends_with(&beside(""))
                && clean_prefix(&*store, &folder, true)?.kept_because.is_none()
            {
                abort_upload(&*store, &folder)?;
            }
        }
    }
    store::clean(address, access, dry_run, report)
}

/// Drops the parts of the HDF5 file that a scratch prefix lies beside.
fn abort_upload(store: &dyn Store, scratch: &str) -> Result<()> {
    let name = scratch.strip_prefix(SCRATCH_PREFIX).and_then(|rest| rest.strip_suffix(&beside("")));
    name.filter(|name| !name.is_empty()).map_or(Ok(()), |name| store.abort_uploads(name))
}

fn clean_beside(store: &dyn Store, scratch: &str, dry_run: bool) -> Result<Leftover> {
    if !dry_run && clean_prefix(store, scratch, true)?.kept_because.is_none() {
        abort_upload(store, scratch)?;
    }
    clean_prefix(store, scratch, dry_run)
}

/// A Zarr store on a server goes as a whole, unless it was finished and only its scratch prefix is left.
fn clean_in_place(store: &dyn Store, scratch: &str, dry_run: bool) -> Result<Leftover> {
    let leftover = clean_prefix(store, scratch, true)?;
    if leftover.kept_because.is_some() || held_back::opens(store)? {
        return clean_prefix(store, scratch, dry_run);
    }
    let Stored { bytes, objects } = Stored::of(store, "")?;
    if !dry_run {
        empty_but_for(store, scratch)?;
        clean_prefix(store, scratch, false)?;
    }
    Ok(Leftover { location: store.location(""), kept_because: None, objects, bytes })
}

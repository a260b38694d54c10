//! Finding the files that paths, folders and globs stand for, for `--concat` and `--each`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::format::Location;
use chunkbench_storage::store::{self, Access, ByteSpan, SCRATCH_PREFIX, Store, child};
use glob::Pattern;

use crate::{Error, Result, Stop};

/// The characters that make an address a glob, unless a file has that very name.
const WILDCARDS: [char; 3] = ['*', '?', '['];
/// The part of a glob that stands for any number of folders.
const ANY_FOLDERS: &str = "**";
/// The top folder of a Zarr store holds one of these.
const ZARR_METADATA: [&str; 3] = ["zarr.json", ".zgroup", ".zarray"];
/// The endings, or whole names, of the files that accompany an archive and hold none of its arrays.
const COMPANIONS: [&str; 20] = [
    "readme", "license", "licence", "txt", "md", "pdf", "html", "xml", "json", "yaml", "yml",
    "csv", "log", "md5", "sha256", "sh", "py", "ipynb", "png", "jpg",
];
/// Folders are not searched deeper than this, which ends a circle of links.
const MAX_DEPTH: usize = 32;

/// The files that some addresses stand for.
#[derive(Default)]
pub struct FoundFiles {
    /// The files and Zarr stores. Each key is a name relative to the folder that was searched.
    pub datasets: Vec<Location>,
    /// The keys of the files in a folder that were passed over, such as `README.txt`.
    pub companions: Vec<String>,
}

/// Splits an address into the folder before its first wildcard, and the glob inside that. Returns
/// `None` if it is no glob.
fn split_glob(address: &StoreUrl) -> Option<(&str, &str)> {
    let text = address.as_str().trim_end_matches('/');
    let wildcard = text
        .find(WILDCARDS)
        .filter(|_| !address.path().is_some_and(Path::exists))?;
    Some(match text[..wildcard].rfind('/') {
        None => (".", text),
        Some(slash) => (&text[..=slash], &text[slash + 1..]),
    })
}

/// Returns whether an address is a glob.
pub(super) fn is_glob(address: &StoreUrl) -> bool {
    split_glob(address).is_some()
}

fn is_zarr_root(names: &[String]) -> bool {
    names.iter().any(|name| ZARR_METADATA.contains(&&**name))
}

fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with(SCRATCH_PREFIX)
}

/// Searches one store.
struct Search {
    store: Arc<dyn Store>,
    found: FoundFiles,
}

impl Search {
    fn add(&mut self, key: &str) {
        self.found.datasets.push(Location::new(&self.store, key));
    }

    /// Adds a folder if it is a Zarr store, and otherwise all datasets in it, at any depth.
    fn add_folder(&mut self, folder: &str) -> Result<()> {
        let objects = self.store.objects(folder)?;
        if is_zarr_root(&objects) {
            self.add(folder);
            return Ok(());
        }
        for name in objects.iter().filter(|name| !is_hidden(name)) {
            let ending = name.rsplit('.').next().unwrap_or_default().to_lowercase();
            if COMPANIONS.contains(&&*ending) {
                self.found.companions.push(child(folder, name));
            } else {
                self.add(&child(folder, name));
            }
        }
        for name in self.subfolders(folder)? {
            self.add_folder(&child(folder, &name))?;
        }
        Ok(())
    }

    /// Returns the names of the folders that a search in depth enters.
    fn subfolders(&self, folder: &str) -> Result<Vec<String>> {
        if folder.matches('/').count() >= MAX_DEPTH {
            let cause = format!("its folders lie more than {MAX_DEPTH} deep, as in {folder}");
            return Err(Error::invalid(cause)
                .with_fix("remove the link that leads back up, or give a quoted glob"));
        }
        let mut names = self.store.folders(folder)?;
        names.retain(|name| !is_hidden(name));
        Ok(names)
    }

    /// Adds what matches the parts of a glob, one for each level, below a folder. A name that
    /// starts with a dot matches only if the glob spells that out.
    fn add_matches(&mut self, folder: &str, levels: &[&str]) -> Result<()> {
        let Some((&level, deeper)) = levels.split_first() else {
            return self.add_folder(folder);
        };
        if level == ANY_FOLDERS && deeper.is_empty() {
            return self.add_folder(folder);
        }
        if level == ANY_FOLDERS {
            if is_zarr_root(&self.store.objects(folder)?) {
                return Ok(());
            }
            for name in self.subfolders(folder)? {
                self.add_matches(&child(folder, &name), levels)?;
            }
            return self.add_matches(folder, deeper);
        }
        let pattern = Pattern::new(level).map_err(|_| {
            Error::invalid(format!("`{level}` is no valid part of a glob")).with_fix(
                "use *, ? and [...] within a name, and ** for any folders, as in '**/*.nc'",
            )
        })?;
        let matches =
            |name: &&String| pattern.matches(name) && (!is_hidden(name) || level.starts_with('.'));
        for name in self.store.folders(folder)?.iter().filter(matches) {
            self.add_matches(&child(folder, name), deeper)?;
        }
        if deeper.is_empty() {
            for name in self.store.objects(folder)?.iter().filter(matches) {
                self.add(&child(folder, name));
            }
        }
        Ok(())
    }
}

/// Returns the place of the one dataset at an address, without looking whether it is there.
pub(super) fn single(address: &StoreUrl, access: Access, stop: &Stop) -> Result<Location> {
    let (parent, key) = address.split();
    Ok(Location::new(&store::open(&parent, access, stop)?, key))
}

/// Returns whether there is a file at a place. A server that refuses to say is taken to have none.
fn is_file(Location { store, key, .. }: &Location) -> bool {
    if let Some(path) = store.path(key) {
        return path.is_file();
    }
    let first_byte = || store.read(key, &ByteSpan::Range(0..1), &mut Buffer::default());
    !key.is_empty() && first_byte().is_ok_and(|reply| reply.size.is_some())
}

/// Lists the datasets that one address stands for, sorted by name. Fails if there are none.
fn at_address(address: &StoreUrl, access: Access, stop: &Stop) -> Result<FoundFiles> {
    let (folder, glob) = split_glob(address).unwrap_or((address.with_secrets(), ""));
    let only = |location| FoundFiles {
        datasets: vec![location],
        companions: Vec::new(),
    };
    if glob.is_empty() {
        let location = single(address, access, stop)?;
        if is_file(&location) {
            return Ok(only(location));
        }
    }
    let mut search = Search {
        store: store::open(&StoreUrl::of_dataset(folder), access, stop)?,
        found: FoundFiles::default(),
    };
    let levels: Vec<&str> = glob.split('/').filter(|level| !level.is_empty()).collect();
    search.add_matches("", &levels)?;
    let mut found = search.found;
    match &found.datasets[..] {
        [] if glob.is_empty() => {
            return Err(Error::invalid("there is no such folder, or it is empty")
                .with_fix("check the path"));
        }
        [] => return Err(Error::invalid("no file matches it").with_fix("check the path")),
        // The folder itself is a Zarr store, and gets its own name.
        [root] if root.key.is_empty() && glob.is_empty() => {
            return Ok(only(single(address, access, stop)?));
        }
        _ => {}
    }
    found.datasets.sort_by(|a, b| a.key.cmp(&b.key));
    found.datasets.dedup_by(|a, b| a.key == b.key);
    found.companions.sort();
    Ok(found)
}

/// Names local files by their paths from the deepest folder that holds them all, so that `a/1.nc`
/// and `b/1.nc` can be told apart. Files on servers keep their names.
fn name_from_one_folder(files: &mut [Location], stop: &Stop) -> Result<()> {
    let paths: Option<Vec<PathBuf>> = files
        .iter()
        .map(|file| file.store.path(&file.key))
        .collect();
    let Some(paths) = paths else { return Ok(()) };
    let holds_all = |folder: &&Path| {
        paths
            .iter()
            .all(|path| path.starts_with(folder) && path != folder)
    };
    let Some(folder) = paths[0].ancestors().find(holds_all) else {
        return Ok(());
    };
    let store = store::open(
        &StoreUrl::of_dataset(&folder.to_string_lossy()),
        Access::default(),
        stop,
    )?;
    for (file, path) in files.iter_mut().zip(&paths) {
        if let Some(key) = path.strip_prefix(folder).ok().and_then(Path::to_str) {
            *file = Location::new(&store, key);
        }
    }
    Ok(())
}

/// Lists the datasets that some addresses stand for, in the order of the addresses. Each is a file,
/// a Zarr store, a folder, which is searched in depth, or a glob.
pub(super) fn find(addresses: &[StoreUrl], access: Access, stop: &Stop) -> Result<FoundFiles> {
    if let [only] = addresses {
        return at_address(only, access, stop);
    }
    let mut all = FoundFiles::default();
    for address in addresses {
        let found = at_address(address, access, stop)
            .map_err(|error| error.within(address.safe_name("a URL")))?;
        all.datasets.extend(found.datasets);
        all.companions.extend(found.companions);
    }
    name_from_one_folder(&mut all.datasets, stop)?;
    Ok(all)
}

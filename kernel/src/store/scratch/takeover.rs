//! Scratch data that outlives its process, so that the same command can go on with it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::marker::Marker;
use super::{MARKER, PREFIX, Scratch};
use crate::store::{Local, Store, child};
use crate::{Error, Result};

/// Whether a prefix has a marker of ours, even one that was cut short.
pub(crate) fn has_marker(store: &dyn Store, key: &str) -> Result<bool> {
    Ok(store.get(&child(key, MARKER))?.is_some())
}

impl Scratch {
    /// Claims the prefix with this name after its process has ended, or else makes it.
    pub(crate) fn take_over(store: Arc<dyn Store>, name: &str) -> Result<Self> {
        let key = format!("{PREFIX}{name}");
        let (marker_key, location) = (child(&key, MARKER), store.location(&key));
        let found = store.get(&marker_key)?.and_then(|bytes| serde_json::from_slice::<Marker>(&bytes).ok());
        let is_link = store.path(&key).is_some_and(|folder| folder.is_symlink());
        let Some(earlier) = found.filter(|marker| marker.chunkbench_scratch == key && !is_link) else {
            // A process that was killed as it began leaves an empty folder, or an empty marker in it.
            let mut foreign = is_link;
            store.walk(&key, &mut |key, size| foreign |= key != marker_key || size > 0)?;
            if foreign {
                return Err(Error::invalid(format!("{location} is in the way, and is not ours")).with_fix("move it"));
            }
            if store.path(&key).is_some() {
                store.delete(&key)?;
            }
            return Self::create(store, name);
        };
        let (marker, path) = (Marker::new(&key, earlier.made_folders), store.path(&marker_key));
        let in_use = |why: String| {
            Error::invalid(format!("{location} is in use: {why}")).with_fix("wait for it to end, or stop it")
        };
        if let Some(why) = earlier.sign_of_life(&marker, path.as_deref()) {
            return Err(in_use(why));
        }
        let Some(path) = path else {
            store.put(&marker_key, &marker.renewed())?;
            return Self::hold(store, key, marker, None);
        };
        let failure = |error| Local::error("write", &path, &error);
        let file = File::options().read(true).write(true).open(&path).map_err(failure)?;
        if matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            return Err(in_use("another process has just taken it".into()));
        }
        // Spaces cover what is left of a longer marker, so that it is valid at every moment.
        let mut bytes = marker.renewed();
        bytes.resize(bytes.len().max(file.metadata().map_err(failure)?.len() as usize), b' ');
        file.write_all_at(&bytes, 0).map_err(failure)?;
        Self::hold(store, key, marker, Some(Arc::new(file)))
    }

    pub(crate) fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// Lets go of it and leaves its data. Any machine may then take it over at once.
    pub(crate) fn keep(mut self) {
        self.removed = true;
        self.stop_heartbeat();
        let mut released = Marker::new(&self.key, self.made_folders);
        (released.heartbeat, released.pid_namespace) = (0, String::new());
        let mut bytes = serde_json::to_vec_pretty(&released).expect("a marker is plain data");
        // If this fails, the marker only looks alive from elsewhere for a while longer.
        match &self.lock {
            Some(file) => {
                bytes.resize(bytes.len().max(file.metadata().map_or(0, |file| file.len() as usize)), b' ');
                drop(file.write_all_at(&bytes, 0));
            }
            None => drop(self.store.put(&child(&self.key, MARKER), &bytes)),
        }
    }
}

//! Where a dataset is, and how its files become one dataset, as the user's flags say.

use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::store::Access;
use serde::{Deserialize, Serialize};

use super::files::{self, FoundFiles};
use crate::joining::Joining;
use crate::{Result, Stop};

/// Where a dataset is, as the user gives it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DatasetAddress {
    /// A path or a URL. For several files, it may be a folder or a glob.
    pub url: String,
    /// Further such addresses, if the user gave several.
    pub more_urls: Vec<String>,
    /// How the files become one dataset.
    pub joining: Joining,
    /// The credentials that may be used for a cloud store.
    pub access: Access,
}

impl DatasetAddress {
    /// Returns the address of one file or store, which is taken as it is.
    pub fn of(url: impl Into<String>, access: Access) -> Self {
        Self {
            url: url.into(),
            access,
            ..Self::default()
        }
    }

    /// Returns every address that the user gave.
    pub fn urls(&self) -> Vec<StoreUrl> {
        let all = std::iter::once(&self.url).chain(&self.more_urls);
        all.map(|url| StoreUrl::of_dataset(url)).collect()
    }

    /// Lists the files and Zarr stores at the addresses, with folders searched in depth.
    pub fn find_files(&self, stop: &Stop) -> Result<FoundFiles> {
        files::find(&self.urls(), self.access, stop)
    }
}

//! Where apt runs: on the host, or in a sandbox with copies of the mirrors' indexes.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::model::Origin;
use crate::source::Sources;
use crate::source::http::Miss;
use crate::source::program::{self, Finished};
use crate::store::{Access, Scratch};

const DEBIAN_KEYRING: &str = "usr/share/keyrings/debian-archive-keyring.gpg";
/// Below the store. Kept so that the next `cairn lock` downloads only the indexes that changed.
const STATE_FOLDER: &str = "apt";
pub(super) const CONFIGURATION: &str = "private.conf";

/// Supplies an apt to a host that has none.
pub trait AptLender {
    /// The root tree that it runs in.
    fn root(&self) -> Result<PathBuf>;

    /// Runs apt-get with `scratch/build` as `/build`.
    fn run(&self, scratch: &Path, configuration: &str, arguments: &[&str]) -> Result<Finished>;
}

pub(super) struct Place<'a> {
    sources: Sources<'a>,
    lender: Option<&'a dyn AptLender>,
    scratch: Scratch,
    /// May hold a mirror's password.
    pub settings: PathBuf,
    pub state: PathBuf,
    pub keyring: PathBuf,
}

impl<'a> Place<'a> {
    pub fn choose(sources: Sources<'a>, suite: &str, lender: &'a dyn AptLender) -> Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let has_apt = std::env::split_paths(&path).any(|folder| folder.join("apt-get").exists());
        let (named, of_host) = (sources.mirrors.keyring(), Path::new("/").join(DEBIAN_KEYRING));
        let lender = (!has_apt || (named.is_none() && !of_host.exists())).then_some(lender);

        let scratch = sources.store.scratch()?;
        fs_err::set_permissions(scratch.path(), PermissionsExt::from_mode(0o700))?;
        let settings = scratch.path().join("build");
        fs_err::create_dir(&settings)?;
        let (state, keyring) = match lender {
            Some(lender) => (
                settings.join("state"),
                named.map_or_else(
                    || Ok::<_, anyhow::Error>(lender.root()?.join(DEBIAN_KEYRING)),
                    |path| Ok(path.to_owned()),
                )?,
            ),
            None => (sources.store.root().join(STATE_FOLDER).join(suite), named.map_or(of_host, Path::to_owned)),
        };
        Ok(Self { sources, lender, scratch, settings, state, keyring })
    }

    /// How apt spells a path of the host.
    pub fn seen(&self, path: &Path) -> String {
        match path.strip_prefix(self.scratch.path()) {
            Ok(below) if self.lender.is_some() => format!("/{}", below.display()),
            _ => path.display().to_string(),
        }
    }

    /// The inverse of [`Self::seen`].
    pub fn on_host(&self, path: &str) -> PathBuf {
        if self.lender.is_some() { self.scratch.path().join(path.trim_start_matches('/')) } else { path.into() }
    }

    /// The URL at which apt finds `suite` of `mirror`. A sandbox has no network, so it gets a copy, which apt checks.
    pub fn reach(&self, mirror: &str, suite: &str) -> Result<String> {
        if self.lender.is_none() {
            return Ok(mirror.to_owned());
        }
        let top = self.settings.join("mirror");
        let copy = |name: &str| -> Result<bool> {
            let (below, mirror) = (format!("dists/{suite}/{name}"), mirror.trim_end_matches('/'));
            let url = format!("{mirror}/{below}");
            if let Err(Miss::NotFound) = self.sources.probe(&url) {
                return Ok(false);
            }
            let download = self.sources.fetch_unpinned(&url);
            let (_, file) = download.with_context(|| format!("cannot download {}", Origin::public_url(&url)))?;
            let path = top.join(below);
            fs_err::create_dir_all(path.with_file_name(""))?;
            self.sources.store.lay_out(&file, &path, Access::Writable, self.sources.cancel).map(|()| true)
        };
        if !copy("InRelease")? {
            copy("Release").and(copy("Release.gpg"))?;
        }
        for index in ["main/binary-amd64/Packages", "main/source/Sources"] {
            for ending in [".xz", ".gz", ""] {
                if copy(&format!("{index}{ending}"))? {
                    break;
                }
            }
        }
        Ok(format!("copy:{}", self.seen(&top)))
    }

    pub fn run(&self, arguments: &[&str]) -> Result<Finished> {
        let (configuration, arguments) =
            (self.seen(&self.settings.join(CONFIGURATION)), [&["--quiet"], arguments].concat());
        match self.lender {
            Some(lender) => lender.run(self.scratch.path(), &configuration, &arguments),
            None => program::run(
                Command::new("apt-get").env("APT_CONFIG", configuration).args(arguments),
                self.sources.cancel,
            ),
        }
    }
}

//! What every command has: the global flags and the config file.

use std::path::PathBuf;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::caches::CacheArgs;
use super::config::{Config, xdg_folder};
use super::interrupt;
use crate::model::{Cancel, Fault};
use crate::source::Mirrors;
use crate::store::Store;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalArgs {
    /// The store [default: ~/.local/share/cairn]
    #[arg(long, global = true, env = "CAIRN_STORE", hide_env_values = true, value_name = "DIR")]
    store: Option<PathBuf>,
    /// The config file [default: ~/.config/cairn/config.toml]
    #[arg(long, global = true, env = "CAIRN_CONFIG", hide_env_values = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A Debian mirror, tried before those in the config file [default: this machine's apt sources]
    #[arg(long, global = true, value_name = "[ARCHIVE=]URL")]
    mirror: Vec<String>,
    #[command(flatten)]
    caches: CacheArgs,
}

pub struct Context {
    args: GlobalArgs,
    pub config: Config,
    pub cancel: Cancel,
}

impl Context {
    pub fn new(args: GlobalArgs) -> Result<Self> {
        // Each lock, sandbox and connection takes descriptors, and the usual soft limit is 1024.
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files);
        Ok(Self { config: Config::load(args.config.as_deref())?, args, cancel: interrupt::cancel_on_signal()? })
    }

    pub fn store_path(&self) -> Result<PathBuf> {
        let path = self.args.store.clone().or_else(|| xdg_folder("XDG_DATA_HOME", ".local/share"));
        Ok(path.ok_or_else(|| Fault::usage("there is no home folder for the store").hint("give --store DIR"))?)
    }

    pub fn open_store(&self) -> Result<Store> {
        let mut store = Store::open(&self.store_path()?)?;
        self.signing_key().map_or(Ok(()), |path| store.sign_with(path))?;
        Ok(store)
    }

    pub fn cache_args(&self) -> &CacheArgs {
        &self.args.caches
    }

    pub fn mirrors(&self) -> Mirrors {
        Mirrors::new([&self.args.mirror[..], &self.config.mirrors].concat())
    }
}

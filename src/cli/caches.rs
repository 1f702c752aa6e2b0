//! The flags that name caches and keys, merged with the config file.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::context::Context;
use super::session::parse_time;
use crate::cache::{Caches, Connection, Trust};
use crate::model::{Fault, PublicKey};

#[derive(clap::Args)]
#[command(next_help_heading = "Cache options")]
pub struct CacheArgs {
    /// A cache to read, tried before those in the config file: a folder, or a file:, http(s): or s3: URL
    #[arg(long, global = true, value_name = "URL")]
    pub cache: Vec<String>,
    /// Ignore the caches in the config file
    #[arg(long, global = true)]
    no_cache: bool,
    /// Accept what this public key has signed, as well as the keys in the config file
    #[arg(long, global = true, value_name = "KEY")]
    trust: Vec<PublicKey>,
    /// Accept an output from others only if this many independent builders agree on it [default: 1]
    #[arg(long, global = true, value_name = "N")]
    min_signers: Option<NonZeroUsize>,
    /// Sign with the private key in this file, in place of the store's own
    #[arg(long, global = true, env = "CAIRN_SIGNING_KEY", hide_env_values = true, value_name = "FILE")]
    signing_key: Option<PathBuf>,
    /// Give up on a cache that stays silent for this long [default: 20s]
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_time)]
    cache_timeout: Option<Duration>,
}

impl Context {
    pub fn trust(&self) -> Result<Trust> {
        let args = self.cache_args();
        let trust = Trust {
            keys: args.trust.iter().chain(&self.config.trust).copied().collect(),
            min_signers: args.min_signers.or(self.config.min_signers).map_or(1, NonZeroUsize::get),
        };
        let (asked, count) = (trust.min_signers, trust.keys.len());
        ensure!(
            asked <= count.max(1),
            Fault::usage(format!("--min-signers asks for {asked} builders, but only {count} can be trusted"))
                .hint("give --trust KEY for each; to count this store, give the key that `cairn key` prints too")
        );
        Ok(trust)
    }

    pub fn open_caches(&self, warn: Box<dyn Fn(String) + Send + Sync>) -> Result<Caches> {
        let args = self.cache_args();
        let configured = self.config.caches.iter().filter(|url| !args.no_cache && !args.cache.contains(url));
        let urls = Vec::from_iter(args.cache.iter().chain(configured).cloned());
        Caches::open(&urls, &self.connection(), self.trust()?, warn)
    }

    pub fn connection(&self) -> Connection {
        let default = Connection::default();
        Connection { timeout: self.cache_args().cache_timeout.unwrap_or(default.timeout), ..default }
    }

    pub fn signing_key(&self) -> Option<&Path> {
        self.cache_args().signing_key.as_deref().or(self.config.signing_key.as_deref())
    }
}

/// The secret that allows uploads to `cairn serve`.
pub fn read_token(path: &Path) -> Result<String> {
    let text = fs_err::read_to_string(path)?;
    let token = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
        Fault::usage(format!("{} is not a token: expected one word of printable ASCII", path.display()))
    );
    Ok(token.to_owned())
}

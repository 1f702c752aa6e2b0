//! Debian's own apt in a sandbox, for `cairn lock` on a host that lacks it or Debian's keys.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::session::{RecipeArgs, Session};
use crate::sandbox::{self, Backend, Exit, Io, Job, Mount};
use crate::source::{AptLender, Finished};

pub struct PinnedApt<'a> {
    session: &'a Session,
    ready: OnceCell<(PathBuf, Backend)>,
}

impl<'a> PinnedApt<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, ready: OnceCell::new() }
    }

    fn ready(&self) -> Result<&(PathBuf, Backend)> {
        if let Some(ready) = self.ready.get() {
            return Ok(ready);
        }
        let Session { store, cancel, .. } = self.session;
        let (graph, target) = RecipeArgs::default().target("@cairn//apt.star:apt")?;
        let report = self.session.build(&graph, &[target.node])?;
        let root = store.checkout_whole(&report.resolved[&target.node].output, cancel)?;
        let backend = sandbox::choose(None, store.scratch()?.path())?;
        Ok(self.ready.get_or_init(|| (root, backend)))
    }
}

impl AptLender for PinnedApt<'_> {
    fn root(&self) -> Result<PathBuf> {
        Ok(self.ready()?.0.clone())
    }

    fn run(&self, scratch: &Path, configuration: &str, arguments: &[&str]) -> Result<Finished> {
        let (root, backend) = self.ready()?.clone();
        let log = scratch.join("stderr");
        let job = Job {
            script: format!("exec apt-get {} >/out/stdout", shlex::try_join(arguments.iter().copied())?),
            env: BTreeMap::from([("APT_CONFIG".to_owned(), configuration.to_owned())]),
            root: Mount { layers: vec![root] },
            inputs: BTreeMap::new(),
            scratch: scratch.to_owned(),
            io: Io::Log(fs_err::File::create(&log)?.into()),
            jobs: 1,
            fixed_addresses: false,
            timeout: None,
            reverse_listings: false,
        };
        let outcome = sandbox::run(backend, &job, &self.session.cancel)?;
        self.session.cancel.check()?;
        Ok(Finished {
            success: outcome.exit == Exit::Code(0),
            stdout: fs_err::read(scratch.join("out/stdout"))?,
            stderr: String::from_utf8_lossy(&fs_err::read(log)?).lines().map(str::to_owned).collect(),
        })
    }
}

//! Finds out what works on this host by running a whole sandbox, and names the fix for what does not.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::ValueEnum;
use nix::sys::statvfs::{FsFlags, statvfs};

use super::launch::{Launch, Process, prepare_scratch};
use super::listing::Order;
use super::streams::Streams;
use super::{Backend, Exit, Mount, Outcome, contract, namespaces, protocol, supervisor};
use crate::model::Fault;

/// One line of `cairn doctor`.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Finding {
    pub subject: String,
    pub ok: bool,
    pub detail: String,
    pub fix: Option<String>,
}

/// The wanted back end, or else the first that fully works. `scratch` is a folder where builds will run.
pub fn choose(wanted: Option<Backend>, scratch: &Path) -> Result<Backend> {
    let mut fault = Fault::new("no sandbox works on this host");
    for &backend in Backend::value_variants().iter().filter(|backend| wanted.is_none_or(|wanted| wanted == **backend)) {
        match probe(backend, scratch) {
            Ok(_) => return Ok(backend),
            Err(error) => {
                fault.details.push(format!("{backend}: {error:#}"));
                fault.hints.push(fix(backend, scratch));
            }
        }
    }
    if let Some(backend) = wanted {
        fault.message = format!("the {backend} sandbox does not work on this host");
    }
    fault.hints.dedup();
    Err(fault.into())
}

pub fn diagnose(scratch: &Path) -> Vec<Finding> {
    let outcomes = Backend::value_variants().iter().map(|&backend| (backend, probe(backend, scratch)));
    let outcomes: Vec<_> = outcomes.collect();
    let describe = |(backend, outcome): &(Backend, Result<Outcome>)| Finding {
        subject: format!("{backend} sandbox"),
        ok: outcome.is_ok(),
        detail: match (outcome, backend, namespaces::ruleset()) {
            (Err(error), ..) => format!("{error:#}"),
            (_, Backend::Landlock, _) => "works".into(),
            (_, _, Some(_)) => "works, with Landlock on top".into(),
            (_, _, None) => "works; this kernel has no Landlock to add on top".into(),
        },
        fix: outcome.is_err().then(|| fix(*backend, scratch)),
    };
    let layout = outcomes.iter().find_map(|(_, outcome)| outcome.as_ref().ok()).map(|outcome| Finding {
        subject: "fixed address layout".into(),
        ok: outcome.fixed_layout,
        detail: if outcome.fixed_layout { "works" } else { "refused, so training is marked as not reproducible" }
            .into(),
        fix: (!outcome.fixed_layout)
            .then(|| "allow personality(ADDR_NO_RANDOMIZE) in the container's seccomp profile".into()),
    });
    outcomes.iter().map(describe).chain(layout).collect()
}

/// Runs a program in a sandbox with a root and inputs of both kinds, and has it check `uname`.
fn probe(backend: Backend, scratch: &Path) -> Result<Outcome> {
    let folder = tempfile::tempdir_in(scratch)?;
    let scratch = folder.path();
    prepare_scratch(scratch)?;
    let (tree, file) = (scratch.join("tree"), scratch.join("file"));
    fs_err::create_dir(&tree)?;
    fs_err::write(&file, "")?;
    fs_err::set_permissions(&file, Permissions::from_mode(0o644))?;
    if statvfs(scratch)?.flags().contains(FsFlags::ST_NOEXEC) {
        bail!("programs cannot run from the store's file system");
    }
    let root = Mount { layers: vec![tree] };
    let launch = Launch {
        root: &root,
        inputs: &BTreeMap::from([("tree".into(), root.clone()), ("file".into(), Mount { layers: vec![file] })]),
        scratch,
        shared: scratch,
        process: Process::new(&[contract::GUEST_PATH, str::from_utf8(protocol::PROBE)?], &BTreeMap::new()),
        script_file: None,
        fixed_addresses: true,
        timeout: Some(Duration::from_secs(60)),
        order: Order::Native,
    };
    let streams = Streams::log(std::io::sink())?;
    let outcome = supervisor::run(backend, &launch, streams, &|| false, &mut supervisor::Unwatched)?;
    match outcome.exit {
        Exit::Code(0) => Ok(outcome),
        Exit::Code(1) => bail!("cairn may not write to its children's memory, so it cannot answer `uname`"),
        Exit::Code(126 | 127) => bail!("a trial program could not be started"),
        exit => bail!("a trial program ended with {exit:?}"),
    }
}

/// The likeliest remedy, from the host's settings.
fn fix(backend: Backend, scratch: &Path) -> String {
    let setting = |name: &str| fs_err::read_to_string(Path::new("/proc/sys").join(name)).unwrap_or_default();
    let is = |name, value| setting(name).trim() == value;
    let release: Vec<u32> = setting("kernel/osrelease").split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    if statvfs(scratch).is_ok_and(|status| status.flags().contains(FsFlags::ST_NOEXEC)) {
        "put the store on a file system that is not mounted noexec, with --store".into()
    } else if !release.is_empty() && release < vec![5, 19] {
        "use Linux 5.19 or later".into()
    } else if is("kernel/yama/ptrace_scope", "3") {
        "boot with kernel.yama.ptrace_scope at 2 or less".into()
    } else if backend == Backend::Landlock && namespaces::ruleset().is_none() {
        "add `landlock` to the kernel's lsm= parameter, and allow the landlock_* calls in a container's profile".into()
    } else if backend == Backend::Landlock {
        "let cairn ptrace its own children: kernel.yama.ptrace_scope at 1 or less, and ptrace in a container's profile"
            .into()
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        let program = std::env::current_exe().unwrap_or_else(|_| "/path/to/cairn".into());
        format!(
            "AppArmor limits user namespaces. Save this as /etc/apparmor.d/cairn and run \
             `sudo apparmor_parser -r /etc/apparmor.d/cairn`:\n  \
             abi <abi/4.0>,\n  profile cairn {program:?} flags=(unconfined) {{ userns, }}"
        )
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "run `sudo sysctl kernel.unprivileged_userns_clone=1`".into()
    } else if is("user/max_user_namespaces", "0") {
        "run `sudo sysctl user.max_user_namespaces=16384`".into()
    } else {
        "allow user namespaces and mounts in them; for a Docker container, pass `--security-opt seccomp=unconfined \
         --security-opt apparmor=unconfined --security-opt systempaths=unconfined`"
            .into()
    }
}

//! One command in one sandbox, in terms that are the same for every back end.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::Permissions;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::listing::Order;
use super::{Io, Job, Mount, contract};

const SHELL: &str = "command -v bash >/dev/null && exec bash --norc; exec /bin/sh";
/// What cairn or bash adds to the environment of an interactive shell.
const SHELL_VARIABLES: [&str; 5] = ["CAIRN_SCRIPT", "OLDPWD", "SHLVL", "TERM", "_"];

pub struct Launch<'a> {
    pub root: &'a Mount,
    pub inputs: &'a BTreeMap<String, Mount>,
    pub scratch: &'a Path,
    /// The job's scratch folder, which for a step is not its own.
    pub shared: &'a Path,
    pub process: Process,
    /// What [`contract::SCRIPT_PATH`] holds, if it exists.
    pub script_file: Option<String>,
    pub fixed_addresses: bool,
    pub timeout: Option<Duration>,
    pub order: Order,
}

/// All that a command inherits.
#[derive(Clone, Debug, borsh::BorshSerialize)]
pub struct Process {
    pub arguments: Vec<Vec<u8>>,
    /// `NAME=value` entries.
    pub env: Vec<Vec<u8>>,
    pub cwd: Vec<u8>,
    pub umask: u32,
    pub stack_limit: u64,
}

impl Process {
    pub(super) fn new(arguments: &[&str], env: &BTreeMap<String, String>) -> Self {
        Self {
            arguments: arguments.iter().map(|argument| argument.as_bytes().to_vec()).collect(),
            env: env.iter().map(|(name, value)| format!("{name}={value}").into_bytes()).collect(),
            cwd: contract::WORKING_FOLDER.into(),
            umask: contract::UMASK,
            stack_limit: contract::STACK_LIMIT,
        }
    }
}

impl<'a> Launch<'a> {
    pub fn script(job: &'a Job) -> Result<Self> {
        ensure!(!job.script.contains('\0'), "the script holds a NUL byte");
        let mut env = contract::environment(&job.env, job.jobs, job.fixed_addresses);
        for (name, value) in &env {
            ensure!(!name.is_empty() && !name.contains(['=', '\0']), "{name:?} cannot name an environment variable");
            ensure!(!value.contains('\0'), "the environment variable {name} holds a NUL byte");
            ensure!(
                name.len() + value.len() < contract::MAX_ARGUMENT,
                "the environment variable {name} is longer than the 128 KiB that Linux allows; pass it as a file"
            );
        }
        let source = format!(". {}", contract::SCRIPT_PATH);
        let (arguments, script_file) = match job.io {
            Io::Shell => {
                // Steps are replayed only under the environment that a build has.
                let added = SHELL_VARIABLES.into_iter().filter(|name| !env.contains_key(*name));
                let script = format!("unset {}; {}", Vec::from_iter(added).join(" "), job.script);
                env.insert("CAIRN_SCRIPT".into(), contract::SCRIPT_PATH.into());
                env.extend(std::env::var("TERM").map(|term| ("TERM".into(), term)));
                (["/bin/sh", "-e", "-c", SHELL], Some(script))
            }
            Io::Log(_) if job.script.len() > contract::MAX_ARGUMENT => {
                (["/bin/sh", "-eu", "-c", &source], Some(job.script.clone()))
            }
            Io::Log(_) => (["/bin/sh", "-eu", "-c", &job.script], None),
        };
        prepare_scratch(&job.scratch)?;
        Ok(Self {
            root: &job.root,
            inputs: &job.inputs,
            scratch: &job.scratch,
            shared: &job.scratch,
            process: Process::new(&arguments, &env),
            script_file,
            fixed_addresses: job.fixed_addresses,
            timeout: job.timeout,
            order: if job.reverse_listings { Order::Reversed } else { Order::Native },
        })
    }
}

/// Makes the writable folders, whatever the caller's umask.
pub fn prepare_scratch(scratch: &Path) -> Result<()> {
    // Other users must not reach a set-user-ID program that a script makes.
    fs_err::set_permissions(scratch, Permissions::from_mode(0o700))?;
    for name in contract::WRITABLE {
        let folder = scratch.join(name);
        match fs_err::create_dir(&folder) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            _ => fs_err::set_permissions(folder, Permissions::from_mode(0o755))?,
        }
    }
    Ok(())
}

pub fn c_string(bytes: impl AsRef<[u8]>) -> Result<CString> {
    CString::new(bytes.as_ref()).with_context(|| format!("{:?} holds a NUL byte", bstr::BStr::new(&bytes)))
}

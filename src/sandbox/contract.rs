//! The world that a script sees, as data that every back end presents.
//!
//! Changing anything here can change outputs, so it needs a new [`CONTRACT_VERSION`](crate::model::CONTRACT_VERSION).

use std::collections::BTreeMap;

use super::protocol;
use crate::model::MTIME;

/// The user and the group.
pub const ID: u32 = 1000;
pub const HOST_NAME: &str = "cairn";
pub const UMASK: u32 = 0o022;
pub const STACK_LIMIT: u64 = 8 << 20;
pub const OPEN_FILES: u64 = 4096;

/// The folders in `/` that a script may write. Each has the same name in the scratch folder.
pub const WRITABLE: [&str; 3] = ["build", "out", "tmp"];
/// The other folders in `/` that hide whatever the root tree has under their names.
pub const RESERVED: [&str; 4] = ["cairn", "dev", "in", "proc"];
pub const WORKING_FOLDER: &str = "/build";

const DEVICES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("ptmx", "pts/ptmx"),
    ("stderr", "/proc/self/fd/2"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
];

/// Files that are added to the root tree's `/etc`, replacing its own.
pub const ETC: [(&str, &str); 3] = [
    ("group", "root:x:0:\nbuilder:x:1000:\nnogroup:x:65534:\n"),
    ("hosts", "127.0.0.1 localhost cairn\n::1 localhost\n"),
    (
        "passwd",
        "root:x:0:0::/:/bin/sh\nbuilder:x:1000:1000::/build:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/sh\n",
    ),
];

pub const GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest"));
pub const GUEST_FOLDER: &str = "/cairn/bin";
pub const GUEST_PATH: &str = "/cairn/bin/cairn-step";
/// Holds the script where it is not an argument: in a shell, or when it is too long for one.
pub const SCRIPT_PATH: &str = "/cairn/script";

/// The longest argument or environment entry that Linux accepts, without its terminator.
pub const MAX_ARGUMENT: usize = (128 << 10) - 1;

/// Something that cairn adds to the root tree.
pub enum Furniture {
    /// If it `merges`, the root tree's folder of the same name shows through.
    Folder {
        merges: bool,
    },
    File {
        bytes: Vec<u8>,
        mode: u32,
    },
    Link(&'static str),
    /// The host's, at the same path.
    Device,
}

/// All that is added but the inputs, each folder before what it holds.
pub fn furniture(script: Option<&str>) -> Vec<(String, Furniture)> {
    let file = |bytes: &[u8], mode| Furniture::File { bytes: bytes.to_vec(), mode };
    let folders = WRITABLE.into_iter().chain(RESERVED).chain(["cairn/bin", "dev/pts", "dev/shm", "etc"]);
    let mut all: Vec<_> =
        folders.map(|name| (format!("/{name}"), Furniture::Folder { merges: name == "etc" })).collect();
    all.extend(ETC.map(|(name, text)| (format!("/etc/{name}"), file(text.as_bytes(), 0o644))));
    all.extend(DEVICES.map(|name| (format!("/dev/{name}"), Furniture::Device)));
    all.extend(DEVICE_LINKS.map(|(name, target)| (format!("/dev/{name}"), Furniture::Link(target))));
    // Its bytes depend on the compiler that built cairn, so scripts may run it but not read it.
    all.push((GUEST_PATH.into(), file(GUEST, 0o111)));
    all.extend(script.map(|script| (SCRIPT_PATH.into(), file(script.as_bytes(), 0o644))));
    all
}

/// The bytes of `struct utsname`.
pub fn uname() -> Vec<u8> {
    let fields: [&[u8]; 6] = [b"Linux", HOST_NAME.as_bytes(), protocol::RELEASE, b"#1 SMP", b"x86_64", b"(none)"];
    fields.iter().flat_map(|field| field.iter().copied().chain(std::iter::repeat(0)).take(65)).collect()
}

/// The whole environment of a script that declares `declared`.
pub fn environment(
    declared: &BTreeMap<String, String>,
    jobs: usize,
    fixed_addresses: bool,
) -> BTreeMap<String, String> {
    let defaults = [
        ("CAIRN_JOBS", jobs.to_string()),
        ("HOME", WORKING_FOLDER.into()),
        ("LC_ALL", "C".into()),
        ("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin".into()),
        ("SOURCE_DATE_EPOCH", MTIME.to_string()),
        ("TZ", "UTC".into()),
    ];
    let mut env: BTreeMap<_, _> = defaults.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    if fixed_addresses {
        // The size of the environment moves the stack, so it must not vary with the job count.
        env.insert("CAIRN_PAD".into(), "x".repeat(8usize.saturating_sub(env["CAIRN_JOBS"].len())));
    }
    env.extend(declared.clone());
    env.entry("PATH".into()).and_modify(|path| *path = format!("{path}:{GUEST_FOLDER}"));
    env
}

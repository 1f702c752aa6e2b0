//! What cairn and the program in its sandboxes agree on. Both compile this file.

/// The name under which the program is a sandbox's first process.
pub const INIT: &[u8] = b"cairn-init";

/// The name under which it stays outside a sandbox that has no PID namespace, to end all its processes.
pub const KEEPER: &core::ffi::CStr = c"cairn-keeper";

/// Where the first process writes three 64-bit words: wait status, CPU microseconds and peak KiB.
pub const REPORT_FD: usize = 3;

/// The option with which the program exits with 0 if `uname` shows [`RELEASE`].
pub const PROBE: &[u8] = b"--probe";

/// The kernel release that every sandbox shows.
pub const RELEASE: &[u8] = b"6.1.0";

/// A system call that Linux does not have, so only cairn can answer it. Its arguments are the address
/// and length of the caller's arguments and environment, the number of arguments, the umask and the
/// stack limit. An error tells the caller to run the command itself. Otherwise the result is a file with
/// two 64-bit words, the wait status and the length of standard output, and then both output streams.
pub const STEP_CALL: usize = 0xca1;

/// Whether a `NAME=value` entry tells how many jobs run, which no step may know.
pub fn is_job_variable(entry: &[u8]) -> bool {
    let names: [&[u8]; 8] = [
        b"CAIRN_JOBS=",
        b"CAIRN_PAD=",
        b"CARGO_MAKEFLAGS=",
        b"CMAKE_BUILD_PARALLEL_LEVEL=",
        b"CTEST_PARALLEL_LEVEL=",
        b"GNUMAKEFLAGS=",
        b"MAKEFLAGS=",
        b"MFLAGS=",
    ];
    names.iter().any(|name| entry.starts_with(name))
}

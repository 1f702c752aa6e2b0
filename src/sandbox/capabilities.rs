//! Setting root's capabilities aside. They belong to a thread, so the rest of cairn keeps its own.

use nix::errno::Errno;

const VERSION_3: u32 = 0x2008_0522;
/// Some hosts demand it for looking at one's own children.
const SYS_PTRACE: u32 = 1 << 19;

/// Effective, permitted and inheritable, for the low and then the high 32 capabilities.
type Sets = [[u32; 3]; 2];

fn exchange(call: libc::c_long, sets: &mut Sets) -> nix::Result<()> {
    // SAFETY: both calls take this header and these sets.
    Errno::result(unsafe { libc::syscall(call, &mut [VERSION_3, 0], sets) }).map(drop)
}

/// For good, and so that `execve` does not give them back. Does not allocate.
pub fn drop_all() -> nix::Result<()> {
    for capability in 0..64u64 {
        // SAFETY: it takes no pointer. It fails past the last capability, and for a user who has none.
        if unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability) } != 0 {
            break;
        }
    }
    exchange(libc::SYS_capset, &mut Sets::default())
}

/// While this lives, the calling thread is subject to the modes of files.
pub struct Lowered(Sets);

impl Lowered {
    /// Absent if there is nothing to set aside.
    pub fn new() -> nix::Result<Option<Self>> {
        let mut before = Sets::default();
        exchange(libc::SYS_capget, &mut before)?;
        let mut after = before;
        (after[0][0], after[1][0]) = (before[0][0] & SYS_PTRACE, 0);
        if after == before { Ok(None) } else { exchange(libc::SYS_capset, &mut after).map(|()| Some(Self(before))) }
    }
}

impl Drop for Lowered {
    fn drop(&mut self) {
        _ = exchange(libc::SYS_capset, &mut self.0);
    }
}

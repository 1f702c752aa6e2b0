//! The content-addressed store. store-schema/store.md specifies what is on disk.
//!
//! Content enters through a [`Batch`] and is then a blob in a pack. What sandboxes and users see
//! are copies laid out from blobs, so nothing done to those can reach later builds.

mod attempts;
mod batch;
mod blobs;
mod checkout;
mod contents;
mod disk;
mod editor;
mod frame;
mod framed;
mod gc;
mod history;
mod identity;
mod import;
mod index;
mod lay_out;
mod lease;
mod locks;
mod outputs;
mod pack_writer;
mod records;
mod sharing;
mod stat_cache;
mod steps;
mod subjects;
mod sweep;
mod transfer;
mod verify;
mod walk;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result};

pub use attempts::Attempt;
pub use batch::Batch;
pub use blobs::BlobInfo;
pub use disk::{Scratch, remove_all};
pub use editor::{Editor, Found};
pub use frame::{
    FRAME_SIZE, FrameBuffer, LARGE_BUFFERS, SMALL_BUFFER, Transform, decode_frame, encode_frame, room_for_frame,
};
pub use framed::{Arriving, Frames};
pub use gc::{GcPolicy, GcReport};
pub use import::{Filter, digest_path};
pub use lay_out::Access;
pub use locks::Lock;
pub use outputs::is_output_path;
pub use sharing::LinkedStep;
pub use subjects::{Subject, build_id};
pub use verify::{Damage, VerifyReport};
pub use walk::Change;

use crate::model::{Fault, Key, Signer};

const INDEX: &str = "index.sqlite";
const PACKS: &str = "packs";
const CHECKOUTS: &str = "checkouts";
const OUTPUTS: &str = "outputs";
const LEASES: &str = "leases";
const FAILED: &str = "failed";

/// Any number of threads and processes may use one store at once.
pub struct Store {
    root: PathBuf,
    // Before `index`, so that scratch space is freed before the index is closed.
    lease: lease::Lease,
    index: index::Index,
    signer: OnceLock<Signer>,
    /// Where `signer` was read from, if that is outside the store.
    key_file: Option<PathBuf>,
    plain_copies: framed::PlainCopies,
    /// The failures that this process has told its user where to find.
    own_failures: Mutex<HashSet<Key>>,
}

impl Store {
    /// Opens the store at `root`, creating it if need be.
    pub fn open(root: &Path) -> Result<Self> {
        let store = Self::open_without_reserve(root)?;
        store.set_reserve_aside();
        Ok(store)
    }

    fn open_without_reserve(root: &Path) -> Result<Self> {
        let open = || -> Result<Self> {
            fs_err::create_dir_all(root)?;
            let root = fs_err::canonicalize(root)?;
            refuse_foreign_folder(&root)?;
            let index = index::Index::open(&root)?;
            for folder in [PACKS, CHECKOUTS, OUTPUTS, LEASES, FAILED] {
                fs_err::create_dir_all(root.join(folder))?;
            }
            Ok(Self {
                root,
                lease: lease::Lease::default(),
                index,
                signer: OnceLock::new(),
                key_file: None,
                plain_copies: Default::default(),
                own_failures: Mutex::default(),
            })
        };
        // SQLite reports a full disk at this point only as an I/O error.
        let is_full = || nix::sys::statvfs::statvfs(root).is_ok_and(|disk| disk.blocks_available() < 16);
        open().with_context(|| {
            format!(
                "cannot open the store {}{}",
                root.display(),
                if is_full() { ": the disk is full (`cairn gc` frees space)" } else { "" }
            )
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The bytes that the whole store takes up. It visits every file.
    pub fn disk_usage(&self) -> u64 {
        disk::disk_usage(&self.root)
    }
}

/// gc deletes what it does not know inside the store's folders, so they must never be someone's own.
fn refuse_foreign_folder(root: &Path) -> Result<()> {
    let taken =
        [PACKS, CHECKOUTS, OUTPUTS, LEASES, FAILED, gc::RESERVE].into_iter().find(|name| root.join(name).exists());
    match taken {
        Some(name) if !root.join(INDEX).exists() => {
            Err(Fault::usage(format!("it holds `{name}` but no {INDEX}, so it is not a store"))
                .hint("give --store a new or empty folder")
                .into())
        }
        _ => Ok(()),
    }
}

//! Downloads: each address in turn, and nothing kept until it matches its pin.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::Sources;
use super::http::{Miss, Transfer};
use crate::model::{DebianFile, Fault, Origin, Pin, Sha256, Tree};

/// How often an address is asked when its answers may have been cut short without a sign.
const TRIES_WITHOUT_LENGTH: usize = 3;

/// What is wrong with what an address gave.
enum Rejection {
    Miss(Miss),
    /// What the pin would have to be.
    Differs(Pin),
}

impl Sources<'_> {
    pub fn fetch(&self, pin: Pin, origin: &Origin) -> Result<Tree> {
        let (urls, size) = match origin {
            Origin::Url { urls } if !urls.is_empty() => (urls.clone(), None),
            Origin::Debian(file) => {
                let mirrors = self.mirrors.of(file.archive)?;
                (mirrors.iter().map(|top| format!("{top}/{}", file.path)).collect(), Some(file.size))
            }
            _ => bail!("no address is known for this download"),
        };
        let scratch = self.store.scratch()?;
        let path = scratch.path().join("download");
        let mut transfer = Transfer::new(*self, fs_err::File::create(&path)?, size);
        let mut rejections = Vec::new();
        for url in &urls {
            for tries_left in (0..TRIES_WITHOUT_LENGTH).rev() {
                let outcome = transfer.run(url).map_err(Rejection::Miss);
                match outcome.and_then(|sha256| self.keep_if_pinned(&path, sha256, pin)) {
                    Ok(tree) => return Ok(tree),
                    Err(Rejection::Miss(Miss::Local(error))) => return Err(error),
                    Err(Rejection::Differs(_)) if !transfer.complete_for_sure && tries_left > 0 => {}
                    Err(rejection) => {
                        rejections.push((Origin::public_url(url), rejection));
                        break;
                    }
                }
            }
        }
        Err(explain(pin, origin, &rejections).into())
    }

    fn keep_if_pinned(&self, path: &Path, sha256: Sha256, pin: Pin) -> Result<Tree, Rejection> {
        let local = |error| Rejection::Miss(Miss::Local(error));
        match pin {
            Pin::Sha256(pinned) if pinned != sha256 => Err(Rejection::Differs(Pin::Sha256(sha256))),
            Pin::Sha256(_) => self.store.add(|batch| batch.adopt_file(path, false)).map_err(local),
            Pin::Unpacked(pinned) => {
                let batch = self.store.batch().map_err(local)?;
                let file = fs_err::File::open(path).map_err(|error| local(error.into()))?;
                let unpacked = self.unpack_into(&batch, file);
                self.cancel.check().map_err(local)?;
                let tree = unpacked.map_err(|error| Rejection::Miss(Miss::Lasting(format!("{error:#}"))))?;
                if tree.digest() != pinned {
                    return Err(Rejection::Differs(Pin::Unpacked(tree.digest())));
                }
                batch.commit([&tree]).map_err(local)?;
                Ok(tree)
            }
        }
    }

    /// Whatever is at `url` now. A body without a length may have been cut short, so it has to come twice.
    pub(super) fn fetch_unpinned(&self, url: &str) -> Result<(Sha256, Tree)> {
        let scratch = self.store.scratch()?;
        let path = scratch.path().join("download");
        let mut transfer = Transfer::new(*self, fs_err::File::create(&path)?, None);
        let sha256 = transfer.run(url)?;
        ensure!(transfer.complete_for_sure || transfer.run(url)? == sha256, "it gave two different files in a row");
        Ok((sha256, self.store.add(|batch| batch.adopt_file(&path, false))?))
    }

    /// Whether a small file can be had from `url`.
    pub(super) fn probe(&self, url: &str) -> Result<(), Miss> {
        let scratch = self.store.scratch()?;
        let file = fs_err::File::create(scratch.path().join("download")).map_err(anyhow::Error::from)?;
        Transfer::new(*self, file, None).run(url).map(drop)
    }
}

fn explain(pin: Pin, origin: &Origin, rejections: &[(String, Rejection)]) -> Fault {
    let differs = rejections.iter().any(|(_, rejection)| matches!(rejection, Rejection::Differs(_)));
    let vanished = rejections.iter().all(|(_, rejection)| matches!(rejection, Rejection::Miss(Miss::NotFound)));
    let lines = rejections.iter().map(|(url, rejection)| match rejection {
        Rejection::Miss(miss) => format!("{url}: {miss}"),
        Rejection::Differs(found) => format!("{url}: got {found}"),
    });
    let lines = differs.then(|| format!("expected {pin}")).into_iter().chain(lines);
    let fault = match origin {
        Origin::Debian(DebianFile { package, version, .. }) if vanished => {
            Fault::new(format!("{package} {version} is on no mirror; Debian drops a file once it is superseded"))
                .hint("to build with this very version, add a cache that has it (--cache URL)")
                .hint("or a snapshot of Debian's archive from when it was pinned (--mirror URL)")
                .hint(format!("to move to the current version, run `cairn lock --update {package}`"))
        }
        Origin::Debian(DebianFile { package, version, .. }) => {
            Fault::new(format!("cannot download {package} {version}")).hint("try another mirror with --mirror URL")
        }
        _ if differs => Fault::new("the download does not match its pin")
            .hint("if the file was meant to change, pin what was got: in the recipe, or with `cairn lock --update`"),
        _ => Fault::new("the download failed"),
    };
    fault.details(lines)
}

//! Commits of git repositories as trees: the blobs as committed, with no checkout in between.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use super::archive::{Kind, Member, Node, Visit, build_tree, within_limits};
use super::debian::compare_versions;
use super::lock::GitPin;
use super::{Sources, program};
use crate::model::{Fault, Origin, Tree, TreePath};

/// What git sets for its hooks and for `git bisect run`, and would point every command at the wrong repository.
const REPOSITORY_VARIABLES: [&str; 8] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
];
const FETCH_TRIES: usize = 3;

/// The user's configuration stays in force, for its credentials, proxies and URL rewriting.
pub(super) fn git_in(folder: &Path) -> Command {
    let mut git = Command::new("git");
    for variable in REPOSITORY_VARIABLES {
        git.env_remove(variable);
    }
    git.env("GIT_TERMINAL_PROMPT", "0").env("GIT_NO_REPLACE_OBJECTS", "1").arg("-C").arg(folder);
    let settings = [
        "core.fsmonitor=false",
        "core.hooksPath=/dev/null",
        "protocol.ext.allow=never",
        "maintenance.auto=false",
        "gc.auto=0",
        "http.lowSpeedLimit=1",
        "http.lowSpeedTime=120",
    ];
    git.args(settings.into_iter().flat_map(|setting| ["-c", setting]));
    git
}

impl Sources<'_> {
    /// The files of `commit`. A submodule is an empty folder.
    pub fn git(&self, url: &str, commit: &str) -> Result<Tree> {
        let commit = commit.to_ascii_lowercase();
        let format = match commit.len() {
            40 if hex::decode(&commit).is_ok() => "--object-format=sha1",
            64 if hex::decode(&commit).is_ok() => "--object-format=sha256",
            _ => bail!(Fault::usage(format!("{commit:?} is not the full id of a commit"))),
        };
        let scratch = self.store.scratch()?;
        let repository = scratch.path();
        self.run_git(repository, &["init", "--bare", "--template=", format], "git cannot make a repository")?;
        self.fetch_commit(repository, url, &commit)?;
        let missing = format!("{} has no commit {commit}", Origin::public_url(url));
        let listing = self.run_git(repository, &["ls-tree", "-rz", &format!("{commit}^{{commit}}")], &missing)?;
        self.store.add(|batch| build_tree(batch, |visit| self.read_blobs(repository, &listing, visit))?.finish(batch))
    }

    fn run_git(&self, folder: &Path, arguments: &[&str], failure: &str) -> Result<Vec<u8>> {
        let finished = program::run(git_in(folder).arg("--git-dir=.").args(arguments), self.cancel)?;
        ensure!(finished.success, Fault::new(failure).details(finished.stderr));
        Ok(finished.stdout)
    }

    fn fetch_commit(&self, repository: &Path, url: &str, commit: &str) -> Result<()> {
        let failure = format!("cannot fetch commit {commit} from {}", Origin::public_url(url));
        let fetch = |depth: &[&str], wanted: &[&str]| {
            let options = ["-c", "fetch.unpackLimit=1", "fetch", "--quiet", "--no-tags", "--no-recurse-submodules"];
            self.run_git(repository, &[&options, depth, &["--", url], wanted].concat(), &failure).map(drop)
        };
        let mut tries = 1;
        loop {
            let Err(error) = fetch(&["--depth=1"], &[commit]) else { return Ok(()) };
            let said = Fault::of(&error).details.join("\n");
            // Old and plain-file servers hand out whole branches only.
            if said.contains("unadvertised object") || said.contains("shallow") {
                return fetch(&[], &["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]);
            }
            let may_pass = ["early EOF", "RPC failed", "error: 5", "reset by peer", "unexpected disconnect"];
            if tries == FETCH_TRIES || !may_pass.iter().any(|sign| said.contains(sign)) {
                return Err(error);
            }
            tries += 1;
        }
    }

    /// `listing` is the output of `ls-tree -rz`.
    fn read_blobs(&self, repository: &Path, listing: &[u8], visit: Visit) -> Result<()> {
        let visit = &mut within_limits(self.cancel, visit);
        let entries = listing.split_str("\0").filter(|line| !line.is_empty()).map(|line| {
            let (about, path) = line.split_once_str("\t").context("git's listing is malformed")?;
            let (mode, id) = (about.get(..6), about.rsplit_str(" ").next());
            Ok((mode.zip(id).context("git's listing is malformed")?, TreePath::parse(path)?))
        });
        let entries = entries.collect::<Result<Vec<_>>>()?;
        let mut wanted = tempfile::tempfile_in(repository)?;
        let blobs = entries.iter().filter(|((mode, _), _)| *mode != SUBMODULE);
        wanted.write_all(&blobs.flat_map(|((_, id), _)| [id, &b"\n"[..]]).collect::<Vec<_>>().concat())?;
        wanted.rewind()?;

        let mut command = git_in(repository);
        command.args(["--git-dir=.", "cat-file", "--batch=%(objectsize)", "--buffer"]);
        let mut child = program::spawn(command.stdin(wanted).stdout(Stdio::piped()).stderr(Stdio::null()))?;
        let mut output = BufReader::with_capacity(256 << 10, child.stdout.take().expect("it is piped"));
        let outcome = entries.into_iter().try_for_each(|((mode, _), path)| read_blob(&mut output, mode, path, visit));
        drop(output);
        child.wait()?;
        outcome
    }

    /// The commit of a branch or tag, or of the highest release among the tags that match a pattern.
    pub(super) fn resolve_git_ref(&self, url: &str, reference: &str) -> Result<GitPin> {
        let public = Origin::public_url(url);
        let is_pattern = reference.contains(['*', '?', '[']);
        let names = match reference {
            _ if reference == "HEAD" || reference.starts_with("refs/") => vec![reference.to_owned()],
            _ if is_pattern => vec![format!("refs/tags/{reference}")],
            _ => vec![format!("refs/heads/{reference}"), format!("refs/tags/{reference}")],
        };
        let scratch = self.store.scratch()?;
        let mut command = git_in(scratch.path());
        command.args(["--git-dir=.", "ls-remote", "--", url]);
        command.args(names.iter().flat_map(|name| [name.clone(), format!("{name}^{{}}")]));
        let listed = program::run(&mut command, self.cancel)?;
        ensure!(listed.success, Fault::new(format!("cannot list the branches of {public}")).details(listed.stderr));

        let listed = String::from_utf8_lossy(&listed.stdout);
        let mut commits = BTreeMap::new();
        // An annotated tag is followed by the commit that it points at, which takes its place.
        for (commit, name) in listed.lines().filter_map(|line| line.split_once('\t')) {
            commits.insert(name.trim_end_matches("^{}"), commit);
        }
        commits.retain(|name, _| is_pattern || names.iter().any(|wanted| wanted == name));
        ensure!(
            is_pattern || commits.len() < 2,
            Fault::usage(format!("{public} has both a branch and a tag `{reference}`"))
                .hint(format!("write refs/heads/{reference} or refs/tags/{reference}"))
        );
        let highest = commits.into_iter().max_by(|a, b| compare_versions(&as_version(a.0), &as_version(b.0)));
        let (name, commit) =
            highest.ok_or_else(|| Fault::usage(format!("no branch or tag of {public} matches `{reference}`")))?;
        let tag = is_pattern.then(|| name.trim_start_matches("refs/tags/").to_owned());
        Ok(GitPin { commit: commit.to_owned(), tag })
    }
}

const SUBMODULE: &[u8] = b"160000";
const SYMLINK: &[u8] = b"120000";
const EXECUTABLE: &[u8] = b"100755";

fn read_blob(output: &mut impl BufRead, mode: &[u8], path: TreePath, visit: Visit) -> Result<()> {
    if mode == SUBMODULE {
        return visit(Member { path, kind: Kind::Other(Node::Directory) });
    }
    let mut line = String::new();
    output.read_line(&mut line)?;
    let size = line.trim().parse().with_context(|| format!("git cannot read `{path}`"))?;
    let mut content = output.take(size);
    let kind = if mode == SYMLINK {
        let mut target = Vec::new();
        content.take(libc::PATH_MAX as u64).read_to_end(&mut target)?;
        Kind::Other(Node::Leaf(Tree::symlink(&target)?))
    } else {
        Kind::File { content: &mut content, size, executable: mode == EXECUTABLE }
    };
    visit(Member { path, kind })?;
    Ok(output.read_exact(&mut [0])?)
}

/// A tag as a Debian version in which any release outranks every pre-release, such as `llvmorg-23-init`.
fn as_version(tag: &str) -> String {
    let lower = tag.to_ascii_lowercase();
    let numbered = lower.trim_start_matches(|c: char| !c.is_ascii_digit());
    let early = ["rc", "alpha", "beta", "pre", "dev", "init"].iter().any(|mark| numbered.contains(mark));
    format!("{}:{}", u8::from(!early), lower.replace('-', "."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_outrank_pre_releases_and_numbers_count_as_numbers() {
        let rising = [
            "llvmorg-22.1.0-rc1",
            "llvmorg-22.1.0-rc2",
            "llvmorg-23-init",
            "llvmorg-9.0.1",
            "llvmorg-21.1.9",
            "llvmorg-21.1.10",
        ];
        assert!(rising.is_sorted_by(|a, b| compare_versions(&as_version(a), &as_version(b)).is_lt()));
    }
}

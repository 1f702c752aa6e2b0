//! The recipe functions through which content enters the graph.

use anyhow::{Context, Result, bail, ensure};
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::Value;
use starlark::values::list_or_tuple::UnpackListOrTuple;
use starlark::values::none::NoneOr;

use super::derivation::{strings, unpacked};
use super::files::{RecipeFile, built_in_content};
use super::state::{State, add, calling_file, derived};
use super::value::TreeValue;
use crate::model::{Fault, Literal, Node, Operation, Origin, Pin, Tree, Work};
use crate::source::{PinnedFile, Request};

const DEFAULT_SUITE: &str = "bookworm";

#[starlark_module]
pub(super) fn functions(builder: &mut GlobalsBuilder) {
    fn local(path: &str, eval: &mut Evaluator) -> anyhow::Result<TreeValue> {
        ensure!(!path.is_empty(), "the path is empty; write \".\" for the recipe's folder");
        let (work, origin) = match calling_file(eval).sibling(path) {
            RecipeFile::Disk(place) => {
                (Work::Local(std::path::absolute(place)?), Origin::Local { path: path.to_owned() })
            }
            RecipeFile::BuiltIn(place) => (Work::Literal(built_in_content(&place)?), Origin::BuiltIn { path: place }),
        };
        add(eval, Node { origin: Some(origin), ..Node::new(last_part(path), work) })
    }

    fn file(
        text: &str,
        #[starlark(require = named, default = false)] executable: bool,
        #[starlark(require = named, default = "file")] name: &str,
        eval: &mut Evaluator,
    ) -> anyhow::Result<TreeValue> {
        written(eval, name, Literal::File { bytes: text.into(), executable })
    }

    fn symlink(target: &str, eval: &mut Evaluator) -> anyhow::Result<TreeValue> {
        Tree::symlink(target.as_bytes())?;
        written(eval, "symlink", Literal::Symlink { target: target.into() })
    }

    fn fetch<'v>(
        url: Value<'v>,
        #[starlark(default = NoneOr::None)] sha256: NoneOr<&str>,
        #[starlark(require = named, default = NoneOr::None)] unpacked_digest: NoneOr<&str>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<TreeValue> {
        let urls = strings(url, "`url`")?;
        let first = urls.first().context("`url` is an empty list")?.clone();
        for url in &urls {
            url::Url::parse(url).context("`url` is not a URL")?;
        }
        let shown = Origin::public_url(&first);
        let pin = match (sha256.into_option(), unpacked_digest.into_option()) {
            (Some(hash), None) => Some(Pin::Sha256(hash.parse()?)),
            (None, Some(digest)) => Some(Pin::Unpacked(digest.parse()?)),
            (None, None) => {
                State::of(eval).pin(Request::Url { url: first.clone() }, |lock| Ok(lock.url(&first)))?.map(Pin::Sha256)
            }
            (Some(_), Some(_)) => bail!("give `sha256` or `unpacked_digest`, not both"),
        };
        let Some(pin) = pin else { return unpinned(eval, &shown) };
        fetched(eval, urls, pin)
    }

    fn git(
        url: &str,
        #[starlark(default = NoneOr::None)] commit: NoneOr<&str>,
        #[starlark(require = named, default = NoneOr::None)] follow: NoneOr<&str>,
        eval: &mut Evaluator,
    ) -> anyhow::Result<TreeValue> {
        let shown = Origin::public_url(url);
        let (commit, request) = match (commit.into_option(), follow.into_option()) {
            (Some(commit), None) => (Some(full_commit(commit)?), None),
            (None, Some(reference)) => {
                let request = Request::GitRef { url: url.to_owned(), reference: reference.to_owned() };
                (State::of(eval).pin(request.clone(), |lock| Ok(lock.git_ref(url, reference)))?, Some(request))
            }
            _ => bail!("give either `commit`, or a branch or tag to `follow`"),
        };
        let tree = commit.map_or_else(|| unpinned(eval, &shown), |commit| checked_out(eval, url, commit))?;
        Ok(State::of(eval).note_pinned(tree, request))
    }

    fn debian(
        packages: UnpackListOrTuple<String>,
        #[starlark(require = named, default = DEFAULT_SUITE)] suite: &str,
        #[starlark(require = named, default = true)] dependencies: bool,
        eval: &mut Evaluator,
    ) -> anyhow::Result<TreeValue> {
        ensure!(!packages.items.is_empty(), "the list of packages is empty");
        let request = Request::Packages {
            suite: suite.to_owned(),
            names: packages.items.iter().cloned().collect(),
            dependencies,
        };
        let Some(files) = State::of(eval).pin(request.clone(), |lock| Ok(lock.packages(&request)))? else {
            return unpinned(eval, &format!("the set of Debian packages {}", packages.items.join(", ")));
        };
        let name = format!("{} Debian packages", files.len());
        let inputs = files.into_iter().map(|pinned| Ok((pinned.file.package.clone(), debian_file(eval, pinned)?)));
        add(eval, derived(name, Operation::DebianRoot, inputs.collect::<Result<Vec<_>>>()?))
    }

    fn debian_source(
        name: &str,
        #[starlark(require = named, default = DEFAULT_SUITE)] suite: &str,
        #[starlark(require = named, default = "orig")] part: &str,
        eval: &mut Evaluator,
    ) -> anyhow::Result<TreeValue> {
        let request = Request::SourcePackage { suite: suite.to_owned(), name: name.to_owned() };
        let tree = match State::of(eval).pin(request.clone(), |lock| lock.source_package(suite, name, part))? {
            Some(pinned) => unpacked(eval, debian_file(eval, pinned)?)?,
            None => unpinned(eval, &format!("the Debian source package {name}"))?,
        };
        Ok(State::of(eval).note_pinned(tree, Some(request)))
    }
}

/// The tree that `git+URL#COMMIT` or an archive's `URL#sha256=HASH` names.
pub(super) fn remote_tree(eval: &Evaluator, text: &str) -> Result<TreeValue> {
    let (url, pin) = text.rsplit_once('#').unwrap_or((text, ""));
    match (url.strip_prefix("git+"), pin.strip_prefix("sha256=")) {
        (Some(url), _) if !pin.is_empty() => checked_out(eval, url, full_commit(pin)?),
        (None, Some(hash)) => {
            url::Url::parse(url).context("it is not a URL")?;
            unpacked(eval, fetched(eval, vec![url.to_owned()], Pin::Sha256(hash.parse()?))?)
        }
        _ => bail!("a URL must say what it holds: write URL#sha256=HASH for an archive, or git+URL#COMMIT"),
    }
}

fn fetched(eval: &Evaluator, urls: Vec<String>, pin: Pin) -> Result<TreeValue> {
    let node = derived(last_part(&Origin::public_url(&urls[0])), Operation::Fetch(pin), []);
    add(eval, Node { origin: Some(Origin::Url { urls }), ..node })
}

fn checked_out(eval: &Evaluator, url: &str, commit: String) -> Result<TreeValue> {
    let node = derived(last_part(&Origin::public_url(url)).trim_end_matches(".git"), Operation::Git { commit }, []);
    add(eval, Node { origin: Some(Origin::Git { url: url.to_owned() }), ..node })
}

fn written(eval: &Evaluator, name: &str, literal: Literal) -> Result<TreeValue> {
    add(eval, Node { origin: Some(Origin::Recipe), ..Node::new(name, Work::Literal(literal)) })
}

fn debian_file(eval: &Evaluator, PinnedFile { file, sha256 }: PinnedFile) -> Result<TreeValue> {
    let name = format!("{} {}", file.package, file.version);
    add(eval, Node { origin: Some(Origin::Debian(file)), ..derived(name, Operation::Fetch(Pin::Sha256(sha256)), []) })
}

fn unpinned(eval: &Evaluator, what: &str) -> Result<TreeValue> {
    let file = &State::of(eval).file;
    let fault = Fault::usage(format!("{what} has no pin in {}", file.lock_path().display()))
        .hint(format!("run `cairn lock {file}`, with the same -D options"));
    add(eval, Node::new(what, Work::Unavailable(fault)))
}

fn full_commit(text: &str) -> Result<String> {
    let commit = text.trim().to_ascii_lowercase();
    ensure!(
        matches!(commit.len(), 40 | 64) && commit.chars().all(|digit| digit.is_ascii_hexdigit()),
        Fault::usage(format!("{text:?} is not a full commit id"))
            .hint(format!("for a branch or tag, write follow = {text:?}"))
    );
    Ok(commit)
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').find(|part| !part.is_empty()).unwrap_or(path)
}

//! What an audit command is asked about, and the verified builds that answer it.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

use super::output;
use super::session::{RecipeArgs, Session};
use crate::audit::{Answer, Finder, Found};
use crate::model::{Bundle, Digest, Fault, Tree};
use crate::store::{Subject, build_id, digest_path};

const MAX_BUNDLE_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct QuestionArgs {
    /// Look in this provenance bundle, and not in the store or a cache
    #[arg(long, value_name = "FILE")]
    bundle: Vec<PathBuf>,
    #[command(flatten)]
    recipe: RecipeArgs,
}

pub struct Inquiry<'a> {
    session: &'a Session,
    recipe: &'a RecipeArgs,
    bundles: Vec<Bundle>,
}

pub struct Reply {
    /// As it was typed.
    pub asked: String,
    pub digest: Digest,
    /// Set if a file on disk was asked about.
    pub file: Option<PathBuf>,
    /// Set if no build has these bytes, and `found` only has a file with the same ELF build id.
    pub related_by: Option<Vec<u8>>,
    /// Never empty.
    pub found: Vec<Found>,
}

impl QuestionArgs {
    pub fn open<'a>(&'a self, session: &'a Session) -> Result<Inquiry<'a>> {
        let read = |path: &PathBuf| {
            ensure!(fs_err::metadata(path)?.len() <= MAX_BUNDLE_BYTES, "it is too large for a provenance bundle");
            Bundle::decode(&fs_err::read(path)?)
        };
        let bundles =
            self.bundle.iter().map(|path| read(path).with_context(|| format!("cannot read {}", path.display())));
        Ok(Inquiry { session, recipe: &self.recipe, bundles: bundles.collect::<Result<_>>()? })
    }
}

impl Inquiry<'_> {
    pub fn finder(&self) -> Finder<'_> {
        let Session { store, caches, cancel, .. } = self.session;
        Finder { store, caches, bundles: &self.bundles, cancel }
    }

    /// `text` is a path if there is anything at it, or else a digest or a target.
    pub fn ask(&self, text: &str) -> Result<Reply> {
        let mut reply =
            Reply { asked: text.to_owned(), digest: Digest([0; 32]), file: None, related_by: None, found: Vec::new() };
        let is_path = Path::new(text).exists() || (text.contains('/') && !text.contains(".star:"));
        reply.digest = if is_path {
            let tree = digest_path(Path::new(text))?;
            reply.file = matches!(tree, Tree::File { .. }).then(|| text.into());
            tree.digest()
        } else {
            text.parse().or_else(|_| self.output_of_target(text))?
        };
        let mut answer = self.finder().find(&Subject::Digest(reply.digest))?;
        if let (Some(file), [], []) = (&reply.file, &answer.found[..], &answer.rejected[..])
            && let Some(id) = build_id(fs_err::File::open(file)?)?
        {
            answer = self.finder().find(&Subject::BuildId(id.clone()))?;
            reply.related_by = Some(id);
        }
        let Answer { mut found, rejected } = answer;
        if found.is_empty() {
            let mut faults = rejected.into_iter();
            let first = faults.next().unwrap_or_else(|| self.unknown(&reply, is_path));
            return Err(first.details(faults.map(|other| format!("also: {}", other.message))).into());
        }
        rejected.iter().for_each(|fault| output::write_note(&output::warning(&fault.message)));
        let name = text.rsplit(':').next().unwrap_or(text).replace('_', "-");
        found.sort_by_key(|found| is_path || found.chain.name().replace('_', "-") != name);
        Ok(Reply { found, ..reply })
    }

    /// As [`Self::ask`], for commands that have no use for a file that is only related.
    pub fn ask_exactly(&self, text: &str) -> Result<Reply> {
        let reply = self.ask(text)?;
        reply.require_identical()?;
        Ok(reply)
    }

    fn output_of_target(&self, text: &str) -> Result<Digest> {
        let (graph, target) = self.recipe.target(text).map_err(|error| {
            Fault::of(&error).hint(format!("nor is there a file or folder `{text}`, and it is not a whole digest"))
        })?;
        if let Some(resolved) = self.session.plan(&graph, &[target.node])?.resolved.get(&target.node) {
            return Ok(resolved.output.digest());
        }
        let fault = Fault::new(format!("{} has not been built with these inputs and options", target.name));
        Err(match self.session.store.latest_provenance(&target.name)? {
            Some(last) => fault.hint(format!("its last build gave {}", last.output().digest())),
            None => fault,
        }
        .into())
    }

    fn unknown(&self, reply: &Reply, is_path: bool) -> Fault {
        let places = match (self.bundles.is_empty(), self.session.caches.is_empty()) {
            (false, _) => "the bundle",
            (true, true) => "the store",
            (true, false) => "the store or, under a trusted key, a cache",
        };
        let mut fault = Fault::new(format!("{} is unknown, or was altered: no build in {places} has it", reply.asked))
            .details([format!("digest {}", reply.digest)]);
        if is_path && reply.file.is_none() {
            fault = fault.hint("a folder must match in every file and executable bit; try one file in it");
        }
        match (self.bundles.is_empty(), self.session.caches.is_empty()) {
            (false, _) => fault,
            (true, true) => fault.hint("if it was built elsewhere, give --cache URL or --bundle FILE, and --trust KEY"),
            (true, false) => fault.hint("a cache is searched only under the keys given with --trust"),
        }
    }
}

impl Reply {
    pub fn require_identical(&self) -> Result<()> {
        let (Some(id), [first, ..]) = (&self.related_by, &self.found[..]) else { return Ok(()) };
        let message =
            format!("{} is related to a known file, but not identical: it was stripped or altered", self.asked);
        Err(Fault::new(message)
            .details([
                format!("its digest is {}", self.digest),
                format!(
                    "it shares only the ELF build id {} with {} of {}",
                    hex::encode(id),
                    first.path,
                    first.chain.name()
                ),
            ])
            .hint(format!("that file's digest is {}", first.tree.digest()))
            .into())
    }
}

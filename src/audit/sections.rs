//! A build's facts in words, as the terminal and the page both show them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::profiles::Profile;
use super::summary::{ReceiptFacts, StageFacts};
use super::{Source, SourceKind, Summary};
use crate::model::{Operation, PublicKey};

/// Lists of stages are cut here, unless all is asked for.
const NAMES_SHOWN: usize = 40;
const LOCAL_ROWS: usize = 6;

pub struct Section {
    pub title: String,
    /// A label, which may be empty, and its text.
    pub rows: Vec<(String, String)>,
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `configure, train-1..8, link`, with at most `limit` items.
pub fn names<Name: AsRef<str>>(names: impl IntoIterator<Item = Name>, limit: usize) -> String {
    let names = Vec::from_iter(names);
    fn numbered(name: &str) -> Option<(&str, u32)> {
        let (stem, end) = name.rsplit_once('-')?;
        Some((stem, end.parse().ok().filter(|number: &u32| number.to_string() == end)?))
    }
    let mut numbers: HashMap<&str, BTreeSet<u32>> = HashMap::new();
    for (stem, number) in names.iter().filter_map(|name| numbered(name.as_ref())) {
        numbers.entry(stem).or_default().insert(number);
    }
    let fold = |name: &Name| {
        let range = numbered(name.as_ref()).and_then(|(stem, _)| {
            let (set, first, last) = (&numbers[stem], numbers[stem].first()?, numbers[stem].last()?);
            (set.len() > 1 && (last - first) as usize == set.len() - 1).then(|| format!("{stem}-{first}..{last}"))
        });
        range.unwrap_or_else(|| name.as_ref().to_owned())
    };
    let mut seen = BTreeSet::new();
    let items = Vec::from_iter(names.iter().map(fold).filter(|item| seen.insert(item.clone())));
    match items.split_at_checked(limit) {
        Some((shown, hidden)) if !hidden.is_empty() => format!("{} and {} more", shown.join(", "), hidden.len()),
        _ => items.join(", "),
    }
}

fn row(label: impl ToString, text: impl ToString) -> (String, String) {
    (label.to_string(), text.to_string())
}

impl Summary<'_> {
    /// Such as `bin/clang of clang-quick`.
    pub fn place(&self) -> String {
        let output = match self.stage {
            Some(stage) => format!("{stage}, which went into {}", self.target),
            None => self.target.to_owned(),
        };
        if self.path == "." { output } else { format!("{} of {output}", self.path) }
    }

    pub fn signature(&self) -> Vec<(String, String)> {
        let receipts = count(self.stages.iter().filter(|stage| stage.receipt.is_some()).count(), "receipt");
        vec![
            row("digest", self.digest),
            row("signed by", self.signer),
            row("verified", format!("{receipts}; finished {}; {}", self.finished, agree(self.builders_agreeing))),
        ]
    }

    /// `full` gives whole hashes and lists, and the recipe's own files among the sources.
    pub fn sections(&self, full: bool) -> Vec<Section> {
        let limit = if full { usize::MAX } else { NAMES_SHOWN };
        let digits = if full { 64 } else { 12 };
        let patches = self.patches.iter().flat_map(|series| {
            series.applied.iter().zip(1..).map(move |(patch, number)| {
                let label = if number == 1 { series.source } else { "" };
                row(label, format!("{number}. {} (digest {:.digits$})", patch.name, patch.digest))
            })
        });
        let options = self.options.iter().filter(|(_, value)| full || !value.is_empty());
        let options = options.map(|(name, value)| {
            if value.contains(char::is_whitespace) { format!("{name}={value:?}") } else { format!("{name}={value}") }
        });
        // The last stages first, as theirs are the flags that the output was made with.
        let flags = self.flags.iter().rev().map(|flags| {
            row(
                flags.name,
                format!("{}  (in {})", flags.value.trim(), names(&flags.stages, if full { limit } else { 3 })),
            )
        });
        let versioned = |package: &Source| format!("{}={}", package.name, package.version.as_deref().unwrap_or("?"));
        let packages = if full {
            self.packages.iter().map(|package| source_row(package, full)).collect()
        } else {
            paragraph(self.packages.iter().map(versioned))
        };
        let sections = [
            ("Sources".to_owned(), self.source_rows(full)),
            ("Patches".to_owned(), patches.collect()),
            ("Options".to_owned(), paragraph(options)),
            ("Profiles".to_owned(), self.profiles.iter().map(|profile| profile_row(profile, limit, digits)).collect()),
            ("Bootstrap compiler".to_owned(), self.compilers.iter().map(|one| source_row(one, full)).collect()),
            ("Flags".to_owned(), flags.collect()),
            ("Built by".to_owned(), self.builder_rows(limit)),
            (format!("Packages ({})", self.packages.len()), packages),
        ];
        sections.into_iter().filter(|(_, rows)| !rows.is_empty()).map(|(title, rows)| Section { title, rows }).collect()
    }

    /// What came from afar comes first. A recipe's many local files must not push the rest off the screen.
    fn source_rows(&self, full: bool) -> Vec<(String, String)> {
        let sources = self.sources.iter().filter(|source| full || source.kind != SourceKind::Recipe);
        let (local, others): (Vec<_>, Vec<_>) = sources.partition(|source| source.kind == SourceKind::Local);
        let mut rows = Vec::from_iter(others.into_iter().map(|source| source_row(source, full)));
        if full || local.len() <= LOCAL_ROWS {
            rows.extend(local.into_iter().map(|source| source_row(source, full)));
        } else {
            let label = count(local.len(), "local path");
            rows.push(row(label, names(local.iter().map(|source| &source.name), NAMES_SHOWN)));
        }
        rows
    }

    fn builder_rows(&self, limit: usize) -> Vec<(String, String)> {
        let mut groups: BTreeMap<(PublicKey, String), Vec<&str>> = BTreeMap::new();
        let mut operations: BTreeMap<PublicKey, usize> = BTreeMap::new();
        for (name, receipt) in self.stages.iter().filter_map(|stage| Some((stage.name, stage.receipt.as_ref()?))) {
            if receipt.operation.script().is_some() || !receipt.disagreeing.is_empty() {
                groups.entry((receipt.signer, circumstances(receipt))).or_default().push(name);
            } else {
                *operations.entry(receipt.signer).or_default() += 1;
            }
        }
        let scripts = groups
            .into_iter()
            .map(|((signer, how), stages)| row(signer.short(), format!("{how}: {}", names(stages, limit))));
        let others =
            operations.into_iter().map(|(signer, number)| row(signer.short(), count(number, "built-in operation")));
        scripts.chain(others).collect()
    }
}

fn paragraph(words: impl Iterator<Item = String>) -> Vec<(String, String)> {
    let text = Vec::from_iter(words).join(" ");
    Vec::from_iter((!text.is_empty()).then(|| row("", text)))
}

fn agree(builders: usize) -> String {
    if builders == 1 { "1 builder".to_owned() } else { format!("{builders} builders agree") }
}

fn circumstances(receipt: &ReceiptFacts) -> String {
    let keys = |keys: &BTreeSet<PublicKey>| Vec::from_iter(keys.iter().map(PublicKey::short)).join(", ");
    let mut facts = vec![receipt.runner.to_string(), agree(receipt.agreeing.len())];
    facts.extend((!receipt.replayed_from.is_empty()).then(|| format!("with steps of {}", keys(receipt.replayed_from))));
    facts.extend((!receipt.reproducible).then(|| "not reproducible".to_owned()));
    facts.extend((!receipt.disagreeing.is_empty()).then(|| format!("{} GOT OTHER BYTES", keys(receipt.disagreeing))));
    facts.join(", ")
}

fn source_row(source: &Source, full: bool) -> (String, String) {
    let (kind, hash) = source.hash();
    let version = source.version.as_ref().map(|version| format!("{version} ")).unwrap_or_default();
    let revision = if full { format!("{version}{kind} {hash}") } else { source.revision() };
    let place = match source.kind {
        SourceKind::Package | SourceKind::DebianSource if full => format!("Debian's {}", source.location),
        SourceKind::Package | SourceKind::DebianSource => "Debian".to_owned(),
        SourceKind::Local => format!("the builder's {}", source.location),
        _ => source.location.clone(),
    };
    row(&source.name, format!("{revision} from {place}"))
}

fn profile_row(profile: &Profile, limit: usize, digits: usize) -> (String, String) {
    let mut facts = vec![format!("digest {:.digits$}", profile.digest)];
    facts.extend(profile.supplied.as_ref().map(|source| match &profile.made_in {
        Some(build) => format!("supplied ({}), made in a build of {}", source.location, build.target),
        None => format!("supplied ({}), OF UNKNOWN ORIGIN", source.location),
    }));
    let training = &profile.training;
    if !training.trained_by.is_empty() {
        let on = (!training.trained_on.is_empty()).then(|| format!(" on {}", names(&training.trained_on, limit)));
        facts.push(format!("trained by {}{}", names(&training.trained_by, limit), on.unwrap_or_default()));
    } else if profile.supplied.is_none() {
        facts.push("made with no training run".to_owned());
    }
    facts.push(format!("used by {}", names(&profile.used_by, limit)));
    row(&profile.name, facts.join("; "))
}

impl StageFacts<'_> {
    /// All that is known of the stage, but for its inputs and script.
    pub fn rows(&self) -> Vec<(String, String)> {
        let mut rows = vec![row("output", self.digest)];
        rows.extend(self.source.iter().map(|source| row("source", source_row(source, true).1)));
        let Some(receipt) = &self.receipt else { return rows };
        rows.push(row("key", receipt.key));
        rows.push(row("built by", format!("{}, {}", receipt.signer.short(), circumstances(receipt))));
        match receipt.operation {
            Operation::Script(script) => {
                let seconds = |ms: u64| ms as f64 / 1000.0;
                let (usage, steps) = (receipt.usage, receipt.steps);
                let memory = bytesize::ByteSize(usage.peak_memory).display().si();
                let (wall, cpu) = (seconds(usage.wall_ms), seconds(usage.cpu_ms));
                rows.push(row("took", format!("{wall:.1} s, {cpu:.1} s of CPU, {memory}")));
                if steps.ran > 0 || steps.replayed > 0 {
                    rows.push(row("steps", format!("{} ran, {} replayed", steps.ran, steps.replayed)));
                }
                rows.extend(script.env.iter().map(|(name, value)| row("env", format!("{name}={value}"))));
            }
            Operation::Select { path, .. } => rows.push(row("path", path)),
            _ => {}
        }
        rows
    }

    pub fn kind(&self) -> &'static str {
        self.receipt.as_ref().map_or("given", |receipt| receipt.operation.label())
    }

    pub fn script(&self) -> Option<&str> {
        Some(&self.receipt.as_ref()?.operation.script()?.text)
    }
}

#[cfg(test)]
mod tests {
    use super::names;

    #[test]
    fn only_unbroken_runs_of_numbers_are_folded() {
        assert_eq!(names(["a-1", "b", "a-3", "a-2"], 9), "a-1..3, b");
        assert_eq!(names(["a-1", "a-2", "a-4"], 9), "a-1, a-2, a-4");
        assert_eq!(names(["a-01", "a-02", "a-03"], 2), "a-01, a-02 and 1 more");
    }
}

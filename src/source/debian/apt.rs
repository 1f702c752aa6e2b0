//! apt, with state of its own, as the resolver and authenticator of one suite.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::io::Read;

use anyhow::{Context, Result, ensure};

use super::index::Index;
use super::place::{AptLender, CONFIGURATION, Place};
use crate::model::{DebianArchive, Digest, Fault, Key, Origin};
use crate::source::Sources;
use crate::source::archive::decode;
use crate::source::http::Miss;
use crate::source::lock::{Package, Root, SourcePackage};
use crate::source::program::Finished;
use crate::store::Lock;

pub struct Apt<'a> {
    sources: Sources<'a>,
    suite: String,
    place: Place<'a>,
    binaries: Index,
    source_packages: Index,
    /// What the user should know of how the suite was read.
    pub notes: Vec<String>,
    _state_lock: Lock,
}

impl<'a> Apt<'a> {
    /// Brings the indexes of `suite`, its updates and its security fixes up to date.
    pub fn open(sources: Sources<'a>, suite: &str, lender: &'a dyn AptLender) -> Result<Self> {
        let plain = suite.starts_with(|c: char| c.is_ascii_lowercase())
            && suite.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        ensure!(plain, Fault::usage(format!("{suite:?} is not the name of a Debian suite, such as bookworm")));
        let state_key = Key(Digest::derive("cairn apt state", suite.as_bytes()).0);
        let mut apt = Self {
            _state_lock: sources.store.lock_key(state_key, sources.cancel, || ())?,
            sources,
            suite: suite.to_owned(),
            place: Place::choose(sources, suite, lender)?,
            binaries: Index::default(),
            source_packages: Index::default(),
            notes: Vec::new(),
        };
        apt.configure()?;
        let update = apt.place.run(&["update", "--error-on=any"])?;
        ensure!(update.success, Fault::new(format!("apt cannot read the indexes of {suite}")).details(update.stderr));
        apt.read_indexes()?;
        Ok(apt)
    }

    /// The first mirror that has `suite`, or none if they all say that it does not exist.
    fn mirror_with(&self, mirrors: &[&str], suite: &str) -> Result<Option<String>> {
        let mut troubles = Vec::new();
        for top in mirrors {
            for release in ["InRelease", "Release"] {
                match self.sources.probe(&format!("{top}/dists/{suite}/{release}")) {
                    Ok(()) => return Ok(Some(url::Url::parse(top)?.into())),
                    Err(Miss::NotFound) => {}
                    Err(Miss::Local(error)) => return Err(error),
                    Err(miss) => {
                        troubles.push(format!("{}: {miss}", Origin::public_url(top)));
                        break;
                    }
                }
            }
        }
        let fault = Fault::new(format!("no mirror answers for {suite}")).hint("try another with --mirror URL");
        ensure!(troubles.is_empty(), fault.details(troubles));
        Ok(None)
    }

    fn configure(&mut self) -> Result<()> {
        let (mirrors, suite, settings) = (self.sources.mirrors, self.suite.clone(), self.place.settings.clone());
        let main_mirrors = mirrors.of(DebianArchive::Debian)?;
        let main = self.mirror_with(&main_mirrors, &suite)?.ok_or_else(|| {
            let asked = main_mirrors.iter().map(|top| format!("{}/dists/{suite}: not found", Origin::public_url(top)));
            Fault::new(format!("no mirror has the Debian suite {suite}")).details(asked)
        })?;
        let (updates, security) = (format!("{suite}-updates"), format!("{suite}-security"));
        let updates_mirror = self.mirror_with(&[main.trim_end_matches('/')], &updates)?;
        let security_mirrors = mirrors.of(DebianArchive::DebianSecurity).unwrap_or_default();
        let security_mirror = self.mirror_with(&security_mirrors, &security)?;
        if security_mirror.is_none() {
            self.notes
                .push(format!("no mirror has {security}, so new pins lack its fixes (--mirror debian-security=URL)"));
        }

        let keyring =
            fs_err::canonicalize(&self.place.keyring).context("cannot read the keys that sign the archive")?;
        // Under a name of our own, since apt goes by the extension to tell armoured keys from binary ones.
        let armoured = fs_err::read(&keyring)?.trim_ascii_start().starts_with(b"-----");
        let keys = settings.join("keys");
        for folder in
            [&keys, &settings.join("empty"), &self.place.state.join("lists/partial"), &self.place.state.join("cache")]
        {
            fs_err::create_dir_all(folder)?;
        }
        fs_err::copy(keyring, keys.join(if armoured { "archive.asc" } else { "archive.gpg" }))?;

        let mut list = String::new();
        for (mirror, suite) in [(Some(main), suite), (updates_mirror, updates), (security_mirror, security)] {
            if let Some(mirror) = mirror {
                let url = self.place.reach(&mirror, &suite)?;
                writeln!(list, "deb {url} {suite} main\ndeb-src {url} {suite} main")?;
            }
        }
        fs_err::write(settings.join("sources.list"), list)?;
        fs_err::write(settings.join("status"), "")?;
        let (etc, state) = (self.place.seen(&settings), self.place.seen(&self.place.state));
        ensure!(!format!("{etc}{state}").contains(['"', '\n']), "apt cannot work in a store whose path has a quote");
        let configuration = format!(
            r#"Dir::Etc "{etc}"; Dir::Etc::parts "empty"; Dir::Etc::sourceparts "empty";
            Dir::Etc::preferencesparts "empty"; Dir::Etc::trustedparts "keys"; Dir::Log "{etc}";
            Dir::State "{state}"; Dir::State::status "{etc}/status"; Dir::Cache "{state}/cache";
            APT::Architecture "amd64"; APT::Architectures {{ "amd64"; }}; APT::Sandbox::User "root";
            APT::Install-Recommends "false"; APT::Immediate-Configure "false"; APT::Cmd::Pattern-Only "true";
            Acquire::Languages "none"; Acquire::Retries "3"; Acquire::AllowReleaseInfoChange "true";
            Acquire::PDiffs "false"; pkgCacheGen::Essential "none"; Debug::NoLocking "true";
            "#
        );
        Ok(fs_err::write(settings.join(CONFIGURATION), configuration)?)
    }

    fn read_indexes(&mut self) -> Result<()> {
        let listing = self.place.run(&["indextargets", "--format", "$(CREATED_BY) $(RELEASE) $(FILENAME)"])?;
        ensure!(listing.success, Fault::new("apt cannot list its indexes").details(listing.stderr));
        for line in String::from_utf8_lossy(&listing.stdout).lines() {
            let [kind, suite, file] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { continue };
            let security = suite.strip_prefix(&self.suite) == Some("-security");
            let archive = if security { DebianArchive::DebianSecurity } else { DebianArchive::Debian };
            // apt leaves the indexes of a file: mirror compressed.
            let mut bytes = Vec::new();
            decode(fs_err::File::open(self.place.on_host(file))?)?.1.read_to_end(&mut bytes)?;
            let index = if kind == "Sources" { &mut self.source_packages } else { &mut self.binaries };
            index.add(archive, &String::from_utf8_lossy(&bytes));
        }
        Ok(())
    }

    pub fn source_package(&self, name: &str) -> Result<SourcePackage> {
        if let Some(source) = self.source_packages.source_package(&self.suite, name)? {
            return Ok(source);
        }
        let fault = Fault::usage(format!("Debian {} has no source package `{name}`", self.suite));
        Err(match self.binaries.package(name, None)? {
            Some(binary) => fault.hint(format!("the package {name} is built from `{}`", binary.source)).into(),
            None => fault.suggest(name, self.source_packages.names()).into(),
        })
    }

    /// The packages of `root`, at the versions in `held` wherever those will do.
    pub fn resolve(&self, root: &Root, mut held: Vec<Package>) -> Result<Vec<Package>> {
        let mut requested = Vec::new();
        for name in &root.names {
            let pinned = held.iter().find(|package| package.name == *name).cloned();
            requested.push(pinned.map_or_else(|| self.current(name), Ok)?);
        }
        if !root.dependencies {
            return Ok(requested);
        }
        loop {
            let plan = self.plan(&root.names, &held)?;
            let report = String::from_utf8_lossy(&plan.stdout);
            if plan.success {
                return report
                    .lines()
                    .filter_map(planned)
                    .map(|(name, version)| self.exact(name, version, &held))
                    .collect();
            }
            // A newcomer may need a later version of something held: let go of what apt complains about.
            let unmet: Vec<&str> = report.lines().filter(|line| line.starts_with(' ')).collect();
            let words: BTreeSet<&str> = unmet.iter().flat_map(|line| line.split_whitespace()).collect();
            let named = held.iter().filter(|package| words.contains(package.name.as_str()));
            let blamed: BTreeSet<String> = named.map(|package| package.source.clone()).collect();
            if held.is_empty() || unmet.is_empty() {
                let lines = unmet.iter().map(|line| line.trim().to_owned()).chain(plan.stderr);
                let names = root.names.iter().cloned().collect::<Vec<_>>().join(", ");
                return Err(Fault::usage(format!("apt cannot install these together: {names}")).details(lines).into());
            }
            held.retain(|package| !blamed.is_empty() && !blamed.contains(&package.source));
        }
    }

    fn current(&self, name: &str) -> Result<Package> {
        self.binaries.package(name, None)?.ok_or_else(|| {
            let fault = Fault::usage(format!("Debian {} has no package `{name}`", self.suite));
            match &self.binaries.providers(name)[..] {
                [] => fault.suggest(name, self.binaries.names()).into(),
                providers => fault.hint(format!("name one that provides it: {}", providers.join(", "))).into(),
            }
        })
    }

    fn exact(&self, name: &str, version: &str, held: &[Package]) -> Result<Package> {
        match held.iter().find(|package| package.name == name && package.version == version) {
            Some(package) => Ok(package.clone()),
            None => {
                self.binaries.package(name, Some(version))?.with_context(|| format!("no index has {name} {version}"))
            }
        }
    }

    /// What apt would install on an empty system.
    fn plan(&self, names: &BTreeSet<String>, held: &[Package]) -> Result<Finished> {
        let (mut dropped, mut preferences) = (String::new(), String::new());
        for Package { name, version, depends, provides, size, .. } in held {
            if self.binaries.package(name, None)?.is_some_and(|current| current.version == *version) {
                continue;
            }
            writeln!(preferences, "Package: {name}\nPin: version {version}\nPin-Priority: 1001\n")?;
            if self.binaries.package(name, Some(version))?.is_none() {
                writeln!(dropped, "Package: {name}\nVersion: {version}\nArchitecture: amd64\nMulti-Arch: allowed")?;
                for (field, value) in [("Depends", depends), ("Provides", provides)] {
                    if !value.is_empty() {
                        writeln!(dropped, "{field}: {value}")?;
                    }
                }
                writeln!(dropped, "Filename: {name}.deb\nSize: {size}\n")?;
            }
        }
        let dropped_index = self.place.settings.join("Packages");
        fs_err::write(&dropped_index, dropped)?;
        fs_err::write(self.place.settings.join("preferences"), preferences)?;
        let with_dropped = format!("--with-source={}", self.place.seen(&dropped_index));
        let mut arguments = vec![&with_dropped, "--simulate", "--yes", "--allow-unauthenticated", "install", "--"];
        arguments.extend(names.iter().map(String::as_str));
        self.place.run(&arguments)
    }
}

/// The name and version in a line such as `Inst dash (0.5.12-2 Debian:12/stable [amd64])`.
fn planned(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.strip_prefix("Inst ")?.split_once(" (")?;
    Some((name, rest.split(' ').next()?))
}

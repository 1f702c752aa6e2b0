//! Seeded damage to sound inputs, through the parsers that cairn has of its own. Any answer will do but a panic.

use cairn::cache::{Caches, Connection, Trust};
use cairn::model::{Bundle, Cancel, Digest, Directory, Name, Tree};
use cairn::source::{LockFile, Mirrors, PatchInput, Sources};
use cairn::store::{Store, Transform, decode_frame, encode_frame};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::files::deb_of;
use crate::support::{Project, digest};

const CASES: usize = 600;
/// What tends to be mishandled: edges of numbers, separators, and text that is not UTF-8.
const TOKENS: [&[u8]; 12] = [
    b"0",
    b"-1",
    b"18446744073709551615",
    b"99999999999999999999",
    b"\n",
    b"\r",
    b"\0",
    b"\"",
    b"\\",
    b"../",
    b"\xc3",
    b"\xff\xff\xff\xff",
];

fn fuzz(sample: &[u8], parse: impl Fn(&[u8]) -> bool) {
    fuzz_times(CASES, sample, parse);
}

/// Gives `parse` the sample and then damaged copies of it, and checks that it can tell some apart.
fn fuzz_times(cases: usize, sample: &[u8], parse: impl Fn(&[u8]) -> bool) {
    assert!(parse(sample), "the sample itself is refused");
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    let mut below = |limit: usize| random.next_u32() as usize % limit.max(1);
    let mut refused = 0;
    for _ in 0..cases {
        let mut bytes = sample.to_vec();
        for _ in 0..=below(3) {
            // Archives are mostly padding.
            let places = Vec::from_iter((0..bytes.len()).filter(|&place| bytes[place] != 0));
            let start = places.get(below(places.len())).copied().unwrap_or(0);
            let token = TOKENS[below(TOKENS.len())];
            let (length, new) = match below(5) {
                0 => (below(40), Vec::new()),
                1 => (0, token.to_vec()),
                2 => (token.len(), token.to_vec()),
                3 => (0, bytes[below(start)..start].to_vec()),
                _ => (1, vec![below(256) as u8]),
            };
            bytes.splice(start..bytes.len().min(start + length), new);
        }
        refused += usize::from(!parse(&bytes));
    }
    assert!(refused > cases / 20, "only {refused} were refused");
}

fn with_sources(project: &Project, test: impl FnOnce(Sources, &dyn Fn(&[u8]) -> Tree)) {
    let (store, mirrors, cancel) =
        (Store::open(&project.store()).unwrap(), Mirrors::new(Vec::new()), Cancel::default());
    test(Sources::without_progress(&store, &mirrors, &cancel), &|bytes| {
        store.add(|batch| batch.put_bytes(bytes, false)).unwrap()
    });
}

#[test]
fn patches() {
    let project = Project::new();
    project.sh("git init -q; seq 30 > text; seq 40 > old; printf 'a\\0b' > binary; seq 3 > gone; git add .; git commit -qm one
        git mv old 'né w'; sed -i 's/^7$/seven/; s/^25$/x/' text; printf end >> text; chmod +x text; printf 'a\\0c' > binary
        rm gone; ln -s text link; git add -A; git commit -qm two; git format-patch -1 --stdout > ../patch; git checkout -q HEAD~");
    with_sources(&project, |sources, file| {
        let source = sources.local(&project.path("")).unwrap();
        fuzz(&std::fs::read(project.path("../patch")).unwrap(), |bytes| {
            let patch = PatchInput { input: "0".into(), label: "patch".into(), tree: file(bytes) };
            sources.patch(&source, &[patch], 1).is_ok_and(|patched| patched.failures.is_empty())
        });
    });
}

#[test]
fn archives_and_packages() {
    let project = Project::new();
    project.sh("echo start > sparse; truncate -s 100k sparse; echo end >> sparse; tar -cSf sparse.tar --format=pax -b 1 sparse");
    let deb = deb_of(
        "Package: a\nReplaces: b (<< 1)\n",
        "update-alternatives --install /usr/bin/x x /usr/bin/a 10",
        &[("usr/bin/a", 0o755, "a")],
    );
    with_sources(&project, |sources, file| {
        fuzz(&std::fs::read(project.path("sparse.tar")).unwrap(), |bytes| sources.unpack(&file(bytes)).is_ok());
        fuzz(&deb, |bytes| sources.debian_root(&[("a".to_owned(), file(bytes))].into()).is_ok());
    });
}

#[test]
fn lock_files_directories_and_bundles() {
    let hash = "ab".repeat(32);
    let lock = format!(
        "version = 1\n[[git]]\nurl = 'u'\nref = 'r'\ncommit = '{hash}'\n\
         [[root]]\nsuite = 's'\ndependencies = true\nrequested = ['a']\npackages = ['a 1']\n\
         [[package]]\nname = 'a'\nversion = '1'\nsource = 'a'\narchive = 'debian'\npath = 'p'\nsize = 1\nsha256 = '{hash}'\n"
    );
    fuzz(lock.as_bytes(), |bytes| {
        LockFile::parse(&String::from_utf8_lossy(bytes))
            .is_ok_and(|lock| LockFile::parse(&lock.render()).unwrap() == lock)
    });

    let entries = [("a", Tree::file(b"a", true)), ("b", Tree::symlink(b"a").unwrap())];
    let directory = Directory(entries.map(|(name, tree)| (Name::new(name).unwrap(), tree)).into());
    fuzz(&directory.encode(), |bytes| Directory::decode(bytes).is_ok());

    let project = Project::with_recipe("it = run('it', 'echo > /out/file')");
    project.run(&["bundle", "it", ".", "--no-sources"]).ok();
    fuzz(&std::fs::read(project.path("it.provenance")).unwrap(), |bytes| Bundle::decode(bytes).is_ok());
}

#[test]
fn series_files() {
    let project = Project::new();
    project.write("source/f", "a\n");
    project.write("series/one.patch", "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b\n");
    project.write("series/more/two.patch", "--- f\n+++ f\n@@ -1 +1 @@\n-b\n+c\n");
    with_sources(&project, |sources, file| {
        let [source, folder] = ["source", "series"].map(|name| sources.local(&project.path(name)).unwrap());
        fuzz(b"# First.\none.patch\nmore/two.patch -p0 # Second.\n", |bytes| {
            let mut folder = sources.store.directory(folder.digest()).unwrap();
            folder.0.insert(Name::new("series").unwrap(), file(bytes));
            let tree = sources.store.add(|batch| batch.put_directory(&folder)).unwrap();
            let series = PatchInput { input: "0".into(), label: "series".into(), tree };
            sources.patch(&source, &[series], 1).is_ok_and(|patched| patched.failures.is_empty())
        });
    });
}

/// Makes `index` that of `top` in the project's cache, and pulls it into a store that lacks it. Gives the warnings if that fails.
fn pull(project: &Project, top: Digest, index: &[u8]) -> Result<(), String> {
    project.write(format!("cache/v1/trees/{top}"), encode_frame(&mut index.to_vec(), Transform::None, 1).unwrap());
    let (said, warnings) = std::sync::mpsc::channel();
    let url = project.path("cache").display().to_string();
    let warn = Box::new(move |text| said.send(text).unwrap());
    let caches = Caches::open(&[url], &Connection::default(), Trust::default(), warn).unwrap();
    let (store, cancel) = (Store::open(&project.path("puller")).unwrap(), Cancel::default());
    let arrived = caches.fetch(&store, &Tree::Directory(top), &cancel, &|_, _| ()).unwrap();
    assert_eq!(store.hold(&Tree::Directory(top)).unwrap(), arrived);
    if !arrived {
        return Err(warnings.try_iter().collect());
    }
    assert!(store.verify(false, &cancel).unwrap().damage.is_empty());
    cairn::store::remove_all(store.root()).unwrap();
    Ok(())
}

#[test]
fn cache_indexes() {
    let project = Project::with_recipe("it = run('it', 'cd /out; mkdir d; echo a > a; echo b > d/b; ln -s a l')");
    let top: Digest = digest(&project.build(&["it", "--push", "cache"])).parse().unwrap();
    let mut index = Vec::new();
    decode_frame(&std::fs::read(project.path(format!("cache/v1/trees/{top}"))).unwrap(), 1 << 20, &mut index).unwrap();
    // Few, as a pull pauses and tries again before it gives up.
    fuzz_times(40, &index, |bytes| pull(&project, top, bytes).is_ok());

    let nested = |depth| {
        let within = |inner: &Directory| Directory([(Name::new("d").unwrap(), Tree::Directory(inner.digest()))].into());
        let all =
            Vec::from_iter(std::iter::successors(Some(Directory::default()), |inner| Some(within(inner))).take(depth));
        let index = (None::<Digest>, Vec::from_iter(all.iter().map(Directory::encode)), Vec::<u8>::new());
        pull(&project, all[depth - 1].digest(), &borsh::to_vec(&index).unwrap())
    };
    nested(250).unwrap();
    assert!(nested(300).unwrap_err().contains("more than 256 folders deep"));
}

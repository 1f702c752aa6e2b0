//! The hashed and signed encodings. Stores and caches depend on every literal here.

use std::collections::BTreeMap;

use cairn::model::{
    Bundle, Derivation, Digest, Directory, Document, Name, Operation, Origin, Pin, Provenance, Receipt, Runner, Script,
    Sha256, Signer, Stage, Tree, TreePath, Usage,
};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;

use crate::support::seeded;

fn sample_directory() -> Directory {
    let entries = [
        ("bin", Tree::Directory(Directory::default().digest())),
        ("link", Tree::symlink(b"run").unwrap()),
        ("run", Tree::file(b"hi\n", true)),
    ];
    Directory(entries.into_iter().map(|(name, tree)| (Name::new(name).unwrap(), tree)).collect())
}

fn script(text: &str, env: BTreeMap<String, String>, fixed_addresses: bool) -> Operation {
    Operation::Script(Script {
        text: text.into(),
        env,
        platform: "x86_64-linux".into(),
        fixed_addresses,
        reproducible: true,
    })
}

#[test]
fn digests_and_keys_are_those_of_the_specification() {
    let root = Tree::Directory(sample_directory().digest());
    let operations = [
        script("true", [("A".into(), "b".into())].into(), false),
        Operation::Fetch(Pin::Sha256(Sha256([1; 32]))),
        Operation::Fetch(Pin::Unpacked(Digest([1; 32]))),
        Operation::Git { commit: "c".into() },
        Operation::Unpack,
        Operation::Patch { strip: 1 },
        Operation::DebianRoot,
        Operation::Select { path: "bin".into(), optional: false },
        Operation::Assemble,
    ];
    let keys = operations.map(|operation| {
        format!("{} {}", operation.label(), Derivation { operation, inputs: [("/".into(), root.clone())].into() }.key())
    });
    insta::assert_snapshot!(format!(
        "empty {}\nsample {}\n{}",
        Directory::default().digest(),
        root.digest(),
        keys.join("\n")
    ));
}

#[test]
fn a_directory_with_an_unsafe_or_repeated_name_is_refused() {
    let file = Tree::file(b"", false);
    for names in [&[".."][..], &["."], &[""], &["a/b"], &["a\0"], &["a", "a"], &["b", "a"]] {
        let entries: Vec<(&[u8], &Tree)> = names.iter().map(|name| (name.as_bytes(), &file)).collect();
        assert!(Directory::decode(&borsh::to_vec(&entries).unwrap()).is_err(), "{names:?}");
    }
    assert!(TreePath::parse("a/../../b").is_err());
}

#[test]
fn a_signature_covers_every_byte_and_the_kind_of_document() {
    let stage = Stage {
        name: "a".into(),
        output: Tree::file(b"", false),
        receipt: None,
        inputs: BTreeMap::new(),
        origin: None,
    };
    let signed = Signer::from_seed(&[7; 32]).sign(Provenance {
        target: "a".into(),
        options: BTreeMap::new(),
        stages: vec![stage],
    });
    assert_eq!(*signed.envelope().clone().open::<Provenance>().unwrap(), *signed);
    assert!(signed.envelope().verify(Receipt::TYPE).is_err());
    for position in 0..signed.envelope().payload.len() {
        let mut altered = signed.envelope().clone();
        altered.payload[position] ^= 1;
        assert!(altered.verify(Provenance::TYPE).is_err());
    }
}

#[test]
fn text_loses_a_password_with_an_apostrophe_whether_or_not_its_url_is_quoted() {
    assert_eq!(Origin::public_text("https://dummy:it's@example.org/f"), "https://example.org/f");
    assert_eq!(Origin::public_text("no 'https://dummy:it's@example.org/f': 403"), "no 'https://example.org/f': 403");
}

fn trees() -> impl Strategy<Value = Tree> {
    prop_oneof![
        (vec(0..2u8, 0..2), any::<bool>()).prop_map(|(bytes, executable)| Tree::file(&bytes, executable)),
        vec(1..=255u8, 1..9).prop_map(|target| Tree::symlink(&target).unwrap()),
        (0..2u8).prop_map(|byte| Tree::Directory(Digest([byte; 32]))),
    ]
}

/// Drawn from few values, so that equal and nearly equal ones turn up.
fn derivations() -> impl Strategy<Value = Derivation> {
    let scripts = ("[ab]?", btree_map("[AB]", "[aB]?", 0..2), any::<bool>())
        .prop_map(|(text, env, fixed)| script(&text, env, fixed));
    let operations = prop_oneof![4 => scripts, 1 => (0..2u32).prop_map(|strip| Operation::Patch { strip })];
    (operations, btree_map("[xy]", trees(), 0..2)).prop_map(|(operation, inputs)| Derivation { operation, inputs })
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_directory_round_trips(entries in btree_map(vec(48..=255u8, 1..6), trees(), 0..6)) {
        let directory = Directory(entries.into_iter().map(|(name, tree)| (Name::new(name).unwrap(), tree)).collect());
        prop_assert_eq!(Directory::decode(&directory.encode()).unwrap(), directory);
    }

    #[test]
    fn whatever_decodes_has_one_encoding(position in any::<prop::sample::Index>(), byte in any::<u8>(), cut in 0..3usize) {
        let mut bytes = sample_directory().encode();
        *position.get_mut(&mut bytes) = byte;
        bytes.truncate(bytes.len() - cut / 2);
        if let Ok(directory) = Directory::decode(&bytes) {
            prop_assert_eq!(directory.encode(), bytes);
        }
    }

    #[test]
    fn a_derivation_keeps_its_key_through_json(derivation in derivations()) {
        let parsed: Derivation = serde_json::from_slice(&serde_json::to_vec(&derivation).unwrap()).unwrap();
        prop_assert_eq!(parsed.key(), derivation.key());
    }

    #[test]
    fn keys_differ_exactly_when_a_difference_is_given(a in derivations(), b in derivations()) {
        prop_assert_eq!(a.key() == b.key(), a.differences(&b).is_empty());
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_signed_build_round_trips_through_a_bundle(
        (derivation, output, name) in (derivations(), trees(), ".*"),
        options in btree_map(".*", ".*", 0..3),
        (wall_ms, log) in (any::<u64>(), proptest::option::of(trees())),
    ) {
        let signer = Signer::from_seed(&[7; 32]);
        let receipt = signer.sign(Receipt {
            key: derivation.key(),
            derivation,
            output: output.clone(),
            log,
            runner: Runner::Remote { service: name.clone(), backend: name.clone() },
            reproducible: true,
            patches: Vec::new(),
            steps: Default::default(),
            replayed_from: [signer.public_key()].into(),
            usage: Usage { wall_ms, ..Usage::default() },
            cairn_version: name.clone(),
        });
        let origin = Some(Origin::Local { path: name.clone() });
        let stage = Stage { name: name.clone(), output, receipt: Some(receipt.id()), inputs: BTreeMap::new(), origin };
        let provenance = signer.sign(Provenance { target: name, options, stages: vec![stage] });
        let (sealed, receipts) = (provenance.envelope().clone(), vec![receipt.envelope().clone()]);
        let mut read = Bundle::decode(&Bundle { provenance: sealed, receipts, contents: Default::default() }.encode()).unwrap();
        prop_assert_eq!(&*read.provenance.open::<Provenance>().unwrap(), &*provenance);
        prop_assert_eq!(&*read.receipts.remove(0).open::<Receipt>().unwrap(), &*receipt);
    }
}

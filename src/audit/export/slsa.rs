//! in-toto statements with SLSA provenance v1, in DSSE envelopes. docs/audit.md defines the build types.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};

use super::{Artifact, purl};
use crate::audit::chain::{ended_ms, timestamp};
use crate::audit::summary::distinct_sources;
use crate::audit::{Chain, Link, Source, SourceKind};
use crate::model::{PublicKey, Signer, Tree};

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";

/// One envelope a line: the whole build's, then each script's.
pub fn slsa<'a>(chain: &'a Chain, artifacts: &[Artifact], signer: &'a Signer) -> impl Iterator<Item = Value> + use<'a> {
    let stages = chain.links.iter().filter_map(|link| stage_statement(chain, link));
    [build_statement(chain, artifacts)].into_iter().chain(stages).map(|statement| {
        let envelope = signer.seal(PAYLOAD_TYPE, statement.to_string().into_bytes());
        json!({
            "payloadType": PAYLOAD_TYPE,
            "payload": BASE64_STANDARD.encode(&envelope.payload),
            "signatures": [{"keyid": envelope.signer, "sig": BASE64_STANDARD.encode(envelope.signature)}],
        })
    })
}

fn statement(subjects: Vec<Value>, definition: Value, run: Value) -> Value {
    json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": subjects,
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {"buildDefinition": definition, "runDetails": run},
    })
}

fn build_statement(chain: &Chain, artifacts: &[Artifact]) -> Value {
    let top = &chain.top().stage.output;
    let folder = (top.is_directory() || artifacts.is_empty()).then(|| resource(chain.name(), top));
    let files = artifacts.iter().map(|Artifact { name, digest, sha256 }| {
        let mut hashes = Map::from_iter([("blake3".to_owned(), json!(digest))]);
        hashes.extend(sha256.map(|hash| ("sha256".to_owned(), json!(hash))));
        json!({"name": name, "digest": hashes})
    });
    let outputs = std::collections::HashMap::<_, _>::from_iter(
        chain.links.iter().map(|link| (link.stage.output.digest(), &link.stage.output)),
    );
    let sources = distinct_sources(chain).into_iter().map(|source| dependency(&source, outputs[&source.digest]));
    let patches = chain.links.iter().flat_map(|link| {
        chain.patches(link).into_iter().zip(1..).map(|(patch, number)| {
            let annotations = json!({"appliedTo": link.stage.name, "order": number});
            json!({"name": patch.name, "digest": {"blake3": patch.digest}, "annotations": annotations})
        })
    });
    let provenance = &chain.provenance;
    let started = chain.receipts().map(|receipt| receipt.usage.started_ms).min().unwrap_or(0);
    statement(
        files.chain(folder).collect(),
        json!({
            "buildType": "urn:cairn:build-type:target:v1",
            "externalParameters": {"target": provenance.target, "options": provenance.options},
            "resolvedDependencies": Vec::from_iter(sources.chain(patches)),
        }),
        json!({
            "builder": {"id": builder_id(provenance.signer())},
            "metadata": {"invocationId": provenance.id(), "startedOn": timestamp(started), "finishedOn": chain.finished()},
        }),
    )
}

fn stage_statement(chain: &Chain, link: &Link) -> Option<Value> {
    let (script, receipt) = link.script()?;
    let inputs = link.stage.inputs.iter().map(|(name, &input)| resource(name, &chain.links[input].stage.output));
    Some(statement(
        vec![resource(&link.stage.name, &link.stage.output)],
        json!({
            "buildType": "urn:cairn:build-type:script:v1",
            "externalParameters": script,
            "internalParameters": {"key": receipt.key, "runner": receipt.runner.to_string(), "replayedFrom": receipt.replayed_from},
            "resolvedDependencies": Vec::from_iter(inputs),
        }),
        json!({
            "builder": {"id": builder_id(receipt.signer()), "version": {"cairn": receipt.cairn_version}},
            "metadata": {
                "invocationId": receipt.id(),
                "startedOn": timestamp(receipt.usage.started_ms),
                "finishedOn": timestamp(ended_ms(receipt)),
            },
            "byproducts": Vec::from_iter(receipt.log.iter().map(|log| resource("log", log))),
        }),
    ))
}

fn builder_id(key: PublicKey) -> String {
    format!("urn:cairn:builder:{key}")
}

fn resource(name: &str, tree: &Tree) -> Value {
    let algorithm = if matches!(tree, Tree::File { .. }) { "blake3" } else { "cairnTree" };
    json!({"name": name, "digest": {algorithm: tree.digest()}})
}

fn dependency(source: &Source, tree: &Tree) -> Value {
    let mut described = resource(&source.name, tree);
    if let Some(hash) = source.sha256 {
        described["digest"]["sha256"] = json!(hash);
    }
    if let Some(commit) = &source.commit {
        described["digest"]["gitCommit"] = json!(commit);
    }
    let uri = match source.kind {
        SourceKind::Download => Some(source.location.clone()),
        SourceKind::Git => Some(format!("git+{}", source.location)),
        _ => purl(source),
    };
    if let Some(uri) = uri.filter(|uri| url::Url::parse(uri).is_ok()) {
        described["uri"] = json!(uri);
    }
    described["annotations"] = json!({"kind": source.kind, "location": source.location});
    described
}

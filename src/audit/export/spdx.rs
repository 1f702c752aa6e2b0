//! A bill of materials in SPDX 2.3's JSON.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Artifact, purl};
use crate::audit::{Chain, Source, SourceKind};
use crate::model::{Digest, Sha256, input};

const TOP: &str = "SPDXRef-output";
const UNKNOWN: &str = "NOASSERTION";

/// The same build always gives the same document: its date is the build's.
pub fn spdx(chain: &Chain, artifacts: &[Artifact]) -> Value {
    let top = chain.top().stage.output.digest();
    let mut packages = vec![package(TOP, chain.name(), top, json!({}))];
    let mut relationships = vec![relationship("SPDXRef-DOCUMENT", "DESCRIBES", TOP)];
    for (number, artifact) in artifacts.iter().enumerate() {
        // SPDX's files need a SHA-1, which cairn never computes. Its packages may be single files too.
        let id = format!("SPDXRef-file-{number}");
        let more = json!({"primaryPackagePurpose": "FILE", "checksums": checksums(artifact.sha256)});
        packages.push(package(&id, &artifact.name, artifact.digest, more));
        relationships.push(relationship(TOP, "CONTAINS", &id));
    }

    let mut ids: HashMap<Source, String> = HashMap::new();
    // For each link that is a source, or one unpacked or patched, that source's id.
    let mut lineage: Vec<Option<String>> = Vec::new();
    for (position, link) in chain.links.iter().enumerate() {
        let own = link.source().map(|source| {
            let described = ids.entry(source).or_insert_with_key(|source| {
                let id = format!("SPDXRef-source-{position}");
                packages.push(source_package(&id, source));
                relationships.push(match source.kind {
                    SourceKind::Package => relationship(&id, "BUILD_DEPENDENCY_OF", TOP),
                    _ => relationship(TOP, "GENERATED_FROM", &id),
                });
                id
            });
            described.clone()
        });
        lineage.push(own.or_else(|| lineage[*link.stage.inputs.get(input::SOURCE)?].clone()));
        for (patch, number) in chain.patches(link).into_iter().zip(1..) {
            let id = format!("SPDXRef-patch-{position}-{number}");
            let more =
                json!({"primaryPackagePurpose": "FILE", "summary": format!("patch {number} of {}", link.stage.name)});
            packages.push(package(&id, &patch.name, patch.digest, more));
            relationships.push(relationship(&id, "PATCH_FOR", lineage[position].as_deref().unwrap_or(TOP)));
        }
    }
    // A namespace names one document, and what is at hand of the artifacts can vary.
    let content = Digest::of(json!([&packages, &relationships]).to_string().as_bytes());
    json!({
        "spdxVersion": "SPDX-2.3",
        "dataLicense": "CC0-1.0",
        "SPDXID": "SPDXRef-DOCUMENT",
        "name": chain.name(),
        "documentNamespace": format!("urn:cairn:spdx:{}:{}", chain.provenance.id(), content.short()),
        "creationInfo": {"created": chain.finished(), "creators": [concat!("Tool: cairn-", env!("CARGO_PKG_VERSION"))]},
        "packages": packages,
        "relationships": relationships,
    })
}

/// Fields of `more` that are null are left out.
fn package(id: &str, name: &str, digest: Digest, more: Value) -> Value {
    let mut package = json!({"SPDXID": id, "name": name, "downloadLocation": UNKNOWN, "filesAnalyzed": false});
    package["comment"] = json!(format!("cairn digest {digest}"));
    for (field, value) in more.as_object().into_iter().flatten() {
        if !value.is_null() {
            package[field] = value.clone();
        }
    }
    package
}

fn source_package(id: &str, source: &Source) -> Value {
    let is_public =
        url::Url::parse(&source.location).is_ok_and(|url| url.domain().is_some_and(|host| host.contains('.')));
    let download = match (source.kind, &source.commit) {
        (SourceKind::Git, Some(commit)) => Some(format!("git+{}@{commit}", source.location)),
        (SourceKind::Download, _) => Some(source.location.clone()),
        _ => None,
    };
    let references = purl(source).map(
        |purl| json!([{"referenceCategory": "PACKAGE-MANAGER", "referenceType": "purl", "referenceLocator": purl}]),
    );
    let more = json!({
        "versionInfo": source.version.as_ref().or(source.commit.as_ref()),
        "downloadLocation": download.filter(|_| is_public),
        "supplier": source.version.as_ref().map(|_| "Organization: Debian"),
        "sourceInfo": source.location,
        "primaryPackagePurpose": if source.kind == SourceKind::Package { "INSTALL" } else { "SOURCE" },
        "checksums": checksums(source.sha256),
        "externalRefs": references,
    });
    package(id, &source.name, source.digest, more)
}

/// Digests go in a comment: SPDX's own validator wants 256 digits of a BLAKE3 checksum, not 256 bits.
fn checksums(sha256: Option<Sha256>) -> Option<Value> {
    sha256.map(|hash| json!([{"algorithm": "SHA256", "checksumValue": hash}]))
}

fn relationship(from: &str, kind: &str, to: &str) -> Value {
    json!({"spdxElementId": from, "relationshipType": kind, "relatedSpdxElement": to})
}

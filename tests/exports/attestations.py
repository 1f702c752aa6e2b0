"""Checks SLSA attestations with in-toto's and securesystemslib's own code.

Usage: attestations.py FILE.intoto.jsonl PUBLIC_KEY ARTIFACT
"""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

from google.protobuf import json_format
from in_toto_attestation.predicates.provenance.v1.provenance_pb2 import Provenance
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.resource_descriptor import ResourceDescriptor
from in_toto_attestation.v1.statement import Statement
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey


def verified_statement(line: str, key: SSlibKey) -> dict[str, Any]:
    envelope = Envelope.from_dict(json.loads(line))
    envelope.verify([key], 1)
    assert envelope.payload_type == "application/vnd.in-toto+json"
    # Parsing refuses any field that the schemas lack.
    Statement.copy_from_pb(json_format.Parse(envelope.payload, statement_pb2.Statement())).validate()
    statement: dict[str, Any] = json.loads(envelope.payload)
    assert statement["predicateType"] == "https://slsa.dev/provenance/v1"
    provenance = json_format.ParseDict(statement["predicate"], Provenance())
    definition, run = provenance.build_definition, provenance.run_details
    assert definition.build_type and definition.external_parameters and run.builder.id
    assert 0 < run.metadata.started_on.seconds <= run.metadata.finished_on.seconds
    for resource in [*definition.resolved_dependencies, *run.byproducts]:
        ResourceDescriptor.copy_from_pb(resource).validate()

    envelope.payload += b" "
    try:
        envelope.verify([key], 1)
    except VerificationError:
        return statement
    raise AssertionError("a changed payload passed")


def main(attestations: str, public_key: str, artifact: str) -> None:
    key = SSlibKey(public_key, "ed25519", "ed25519", {"public": public_key})
    build, *scripts = [verified_statement(line, key) for line in Path(attestations).read_text().splitlines()]
    assert len(scripts) == 3
    assert build["subject"][0]["digest"]["sha256"] == hashlib.sha256(Path(artifact).read_bytes()).hexdigest()
    dependencies = {one["name"]: one for one in build["predicate"]["buildDefinition"]["resolvedDependencies"]}
    assert dependencies["busybox-static"]["uri"].startswith("pkg:deb/debian/busybox-static@")
    assert dependencies["0001-greet.patch"]["annotations"]["order"] == 1


if __name__ == "__main__":
    main(*sys.argv[1:])

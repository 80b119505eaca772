"""The checks of a run folder that need no private row: its claim, and its files' hashes."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dpgen._errors import InputError, quote
from dpgen._files import reading, sha256
from dpgen.evaluation._claim import Claim
from dpgen.release._folder import MANIFEST, PRIVACY, read_manifest


def verification(run: Path) -> dict[str, Any]:
    """One check that cannot be made fails, and does not stop the other."""
    found: dict[str, Any] = dict.fromkeys(
        ["claimed_epsilon", "recomputed_epsilon", "delta", "neighbours", "schema_origin"]
    )
    found["matching_files"] = 0
    problems = []
    for check in (_claim_problems, _file_problems):
        try:
            problems += list(check(run, found))
        except InputError as error:
            problems.append(str(error))
    return {"passed": not problems, "problems": problems, **found}


def _claim_problems(run: Path, found: dict[str, Any]) -> Iterator[str]:
    with reading(run / PRIVACY):
        claim = Claim.parse(json.loads((run / PRIVACY).read_bytes()), PRIVACY)
        recomputed = claim.recomputed_epsilon()
    if not claim.private or claim.epsilon is None:
        yield f"The run is NOT PRIVATE: {PRIVACY} says that its noise was seeded or left out."
        return
    found |= {"claimed_epsilon": claim.epsilon, "recomputed_epsilon": recomputed}
    found |= {"delta": claim.delta, "neighbours": claim.neighbours}
    found["schema_origin"] = claim.provenance and claim.provenance.schema_origin
    if recomputed == math.inf:
        yield f"The spends have no finite epsilon at delta {claim.delta:g}."
    elif recomputed > claim.epsilon:
        yield f"The spends come to epsilon {recomputed:.9g}, over the claim of {claim.epsilon:g}."
    if not claim.spends and (run / MANIFEST).exists():
        yield f"{PRIVACY} lists no spend, and a finished run has some."


def _file_problems(run: Path, found: dict[str, Any]) -> Iterator[str]:
    if not (run / MANIFEST).exists():
        yield f"The run is unfinished, or has lost {MANIFEST}, so no file could be checked."
        return
    recorded = read_manifest(run).get("sha256")
    if not isinstance(recorded, Mapping) or PRIVACY not in recorded:
        yield f"{MANIFEST} lacks the files' hashes, so no file could be checked."
        return
    # Only what the folder holds is opened, whatever names the manifest gives.
    present = {path.relative_to(run).as_posix(): path for path in _contents(run)}
    for name in sorted((recorded.keys() | present.keys()) - {MANIFEST}):
        if name not in present:
            yield f"{quote(name)} is missing."
        elif name not in recorded:
            yield f"{quote(name)} is no part of the run, so the guarantee does not cover it."
        elif _hash_of(present[name]) != recorded[name]:
            yield f"{quote(name)} has changed since the run ended."
        else:
            found["matching_files"] += 1


def _contents(folder: Path) -> Iterator[Path]:
    """All but folders. A link to a folder counts as a file."""
    with reading(folder):
        entries = list(os.scandir(folder))
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _contents(Path(entry))
        else:
            yield Path(entry)


def _hash_of(path: Path) -> str | None:
    with reading(path):
        return sha256(path) if path.is_file() else None

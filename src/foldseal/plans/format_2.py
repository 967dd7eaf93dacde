"""Plan format 2, which stores each split's sizes, boundaries and digest.

Rows are rebuilt from the policy. This module implements `PlanFormat`.
"""

import mmap
from collections.abc import Iterator

import orjson

from foldseal.artifacts import documents, layout
from foldseal.artifacts.contract import Contract
from foldseal.artifacts.store import Chunk, OutputFile
from foldseal.dataset.dataset import Dataset
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.result import FileDifference
from foldseal.splitters.base import PlanDraft, Policy, SplitterMismatch
lazy from foldseal.plans.policy_schema import parse_named_policy

LISTS_KEYS = False
BINDS_CONTRACT = True
IS_PRESCRIBED = False
CONTRACT_ID_HINT = ""

_ENTRIES_PER_CHUNK = 4096


@frozen_dataclass
class FoldFile:
    """A serialized fold file, and the JSON entry of each split."""

    output: OutputFile
    _entries: list[bytes]

    def iter_fold_hashes(self) -> Iterator[str]:
        return (orjson.loads(entry)["digest"] for entry in self._entries)

    def find_differences(self, stored: mmap.mmap) -> Iterator[FileDifference]:
        """Yield a difference for each entry that `stored` does not contain in order."""
        cursor = 0
        for entry in self._entries:
            offset = stored.find(entry, cursor, cursor + 4 * len(entry) + 4096)
            if offset >= 0:
                cursor = offset + len(entry)
            else:
                split_id = orjson.loads(entry)["id"]
                yield FileDifference(
                    f"The stored sizes, boundaries or digest of {split_id} differ.", split_id
                )


def parse_policy(document: dict[str, object], file: str | None) -> Policy:
    return parse_named_policy(document, file)


def build_default_policy(contract: Contract) -> dict[str, object]:
    """Return an expanding-window policy for data with times, and otherwise a k-fold policy."""
    header = {"schema_version": "2", "name": layout.DEFAULT_PLAN}
    if contract.roles.time:
        return header | {"construction": "expanding-date-blocks", "blocks": 6}
    stratify = contract.label_kind in ("binary", "classes")
    k_fold = {"construction": "k-fold", "folds": 5, "seed": 0, "stratify": stratify}
    if contract.roles.groups and not contract.predates_foldseal_2:
        k_fold["balance"] = True
    return header | k_fold


def find_format_mismatch(contract: Contract) -> SplitterMismatch | None:
    return None


def get_compatibility_hint(contract: Contract, train: Dataset) -> str:
    return ""


def build_fold_file(draft: PlanDraft) -> FoldFile:
    """Serialize `draft` as canonical JSON, in chunks."""
    policy, entries = draft.policy, draft.entries
    header = {
        "construction": policy.construction,
        "contract_sha256": draft.contract_sha256,
        "guarantee": policy.splitter.guarantee,
        "name": policy.name,
        "policy_sha256": draft.policy_sha256,
        "schema_version": "2",
    }

    def iter_chunks() -> Iterator[Chunk]:
        # "splits" sorts after every other key, so the document is canonical JSON.
        yield documents.to_compact_json(header)[:-1] + b',"splits":['
        for start in range(0, len(entries), _ENTRIES_PER_CHUNK):
            if start:
                yield b","
            yield b",".join(entries[start : start + _ENTRIES_PER_CHUNK])
        yield b"]}\n"

    return FoldFile(
        OutputFile.from_chunks(layout.get_plan_files(policy.name)[1], iter_chunks), entries
    )

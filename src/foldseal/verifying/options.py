"""Options for auditing an artifact directory."""

from dataclasses import field
from enum import Enum, auto

from foldseal.artifacts.contract import ContractFlags
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.result import Finding
from foldseal.splitters.base import Policy
from foldseal.verifying.pins import PinnedHashes


class AuditMode(Enum):
    """How an audit treats plan files that are not stored yet."""

    VERIFY = auto()
    # A pinned file may be absent.
    REBUILD = auto()
    # The selected plan is about to be published.
    WRITE = auto()


@frozen_dataclass
class VerifyOptions:
    """The caller's pins, contract flags and plan selection."""

    mode: AuditMode = AuditMode.VERIFY
    pins: PinnedHashes = field(default_factory=PinnedHashes)
    flags: ContractFlags = field(default_factory=ContractFlags)
    # The provided policy, or the finding from the failure to read it.
    policy: Policy | Finding | None = None
    plan_name: str | None = None
    only_selected_plan: bool = False

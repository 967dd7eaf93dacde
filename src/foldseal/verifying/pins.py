"""Expected hashes that are supplied from outside the artifact directory."""

from dataclasses import field

from foldseal.frozen_dataclass import frozen_dataclass


@frozen_dataclass
class PinnedHashes:
    """Expected SHA-256 hashes, in lowercase hexadecimal."""

    contract_sha256: str | None = None
    # The next two apply to the selected plan.
    policy_sha256: str | None = None
    fold_sha256: str | None = None
    # Maps a plan's slug to the hashes of its policy file and fold file.
    plan_pins: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)

    @property
    def pin_names(self) -> list[str]:
        """The names of the pins that are set, such as `contract_sha256`."""
        pins = {
            "contract": self.contract_sha256,
            "policy": self.policy_sha256,
            "fold": self.fold_sha256,
        }
        for slug, (policy, fold) in self.plan_pins.items():
            pins |= {f"{slug.lower()}_policy": policy, f"{slug.lower()}_fold": fold}
        return [f"{name}_sha256" for name, pin in pins.items() if pin]

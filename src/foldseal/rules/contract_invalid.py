"""Rule `contract-invalid`: the contract must be well formed. The `Contract` model validates it."""

from foldseal.rules.runner import ReadContractStage, build_stage_check

CHECKS = [build_stage_check(ReadContractStage)]

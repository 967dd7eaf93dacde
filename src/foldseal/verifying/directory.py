"""The audit of one artifact directory: its tables, plans and evaluation record."""

from functools import cached_property

from foldseal.artifacts import layout
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.columnar.threads import set_input_size
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.plans.builder import BuiltPlan
from foldseal.results.evidence import Evidence
from foldseal.results.result import Assertion, Audit, RuleResults
from foldseal.rules.runner import ResultCollector, VerifyIntegrityStage
from foldseal.verifying.options import VerifyOptions
from foldseal.verifying.plans import AuditedPlan, PlanAuditor, PlanState, summarize_plans
from foldseal.verifying.tables import FrozenTables, audit_tables
lazy from foldseal.artifacts.record import read_record
lazy from foldseal.plans.stored import StoredPlan
lazy from foldseal.results.scores import STORED_METRICS_NOTE, UNREGISTERED_LABELS


@frozen_dataclass
class PinEvidence(Evidence):
    """The names of the pins that the directory was compared with."""

    pinned: list[str]


@frozen_dataclass
class ScoringEvidence(Evidence):
    """Evidence that the directory has a valid evaluation record."""

    test_scored: bool = True


@frozen_dataclass
class AuditedDirectory:
    """The results of auditing a directory, with the tables and plans that were loaded."""

    path: str
    results: RuleResults
    tables: FrozenTables | None
    # The plans that could be built, with the selected plan first.
    plans: list[AuditedPlan]

    @property
    def selected_plan(self) -> BuiltPlan | None:
        """The selected plan, if it could be built."""
        return next((plan.built_plan for plan in self.plans if plan.is_selected), None)

    @property
    def stored_plan(self) -> StoredPlan | None:
        """The selected plan, if both its files are stored."""
        if not self.selected_plan or not self.tables or self.plans[0].state is not PlanState.STORED:
            return None
        return StoredPlan(
            self.selected_plan.policy.splitter, self.tables.train, self.selected_plan.entries
        )

    @cached_property
    def audit_result(self) -> Audit:
        """The audit report.

        Access blocks until the plans are hashed, so a caller that writes files accesses it only
        after writing them.
        """
        return Audit.from_results(self.path, self.results, *summarize_plans(self.plans))


def audit_directory(
    directory: ArtifactDirectory, display_path: str, options: VerifyOptions
) -> AuditedDirectory:
    """Audit the tables, plans and evaluation record in `directory`, without using git."""
    pin_names = options.pins.pin_names
    collector = ResultCollector()
    collector.add_results(PinEvidence(pin_names))
    with set_input_size(directory.get_file_size(layout.MANIFEST)):
        tables_audit = audit_tables(collector, directory, options)
        plans = PlanAuditor(directory, options).audit_plans(collector, tables_audit.tables)
    if pin_names:
        collector.add_results(Assertion(f"pinned by {', '.join(pin_names)}"))
    if directory.has_file(layout.EVALUATION):
        _check_evaluation_record(collector, directory, tables_audit.contract_sha256)
        if tables_audit.tables and tables_audit.tables.contract.test_labels_hmac is None:
            collector.add_results(UNREGISTERED_LABELS)
    return AuditedDirectory(display_path, collector.to_results(), tables_audit.tables, plans)


def _check_evaluation_record(
    collector: ResultCollector, directory: ArtifactDirectory, contract_sha256: str | None
) -> None:
    """Validate the evaluation record against `contract_sha256`, and add its score as evidence."""
    record = collector.run_stage(
        lambda: read_record(directory, contract_sha256), VerifyIntegrityStage
    )
    if record is not None:
        collector.add_results(ScoringEvidence(), record.score, STORED_METRICS_NOTE)

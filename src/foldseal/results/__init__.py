"""The rule catalog, findings, evidence and audit results."""

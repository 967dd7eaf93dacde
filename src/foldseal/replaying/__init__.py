"""The `replay` command: rerun a program on perturbed tables, and compare its outputs."""

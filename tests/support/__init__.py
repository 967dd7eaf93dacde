"""Shared test helpers: data generators, runners, oracles and mutation campaigns."""

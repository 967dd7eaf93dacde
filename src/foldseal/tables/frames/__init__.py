"""Adapters for pandas, Polars, Arrow and DuckDB frames."""

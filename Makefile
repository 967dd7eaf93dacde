PYTHON ?= python3

.PHONY: demo test bench

demo test:
	@$(PYTHON) scripts/make.py $@

# SCRIPT and POLARS are paths of the baselines; see docs/benchmarks.md.
bench:
	@$(PYTHON) scripts/make.py bench $(if $(SCRIPT),--script "$(SCRIPT)") \
		$(if $(POLARS),--polars "$(POLARS)") $(ONLY)

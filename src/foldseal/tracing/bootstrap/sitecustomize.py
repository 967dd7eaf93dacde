"""Start the recorder in each Python process whose PYTHONPATH has this directory.

Any Python version may import this file, so it has no syntax of a recent one.
"""

import importlib.machinery
import importlib.util
import os
import sys

_BOOTSTRAP_DIRECTORY = os.path.dirname(os.path.abspath(__file__))
_LOG_DIRECTORY = os.environ.get("FOLDSEAL_TRACE_DIRECTORY")


def _import_from_spec(spec):  # type: ignore[no-untyped-def]
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _BOOTSTRAP_DIRECTORY]
if _LOG_DIRECTORY and hasattr(sys, "monitoring"):
    # Under its own name, the package does not import Foldseal, which may not be installed.
    _package_path = os.path.join(os.path.dirname(_BOOTSTRAP_DIRECTORY), "recorder", "__init__.py")
    _spec = importlib.util.spec_from_file_location("_foldseal_recorder", _package_path)
    _import_from_spec(_spec).Recorder(_LOG_DIRECTORY).start()  # type: ignore[no-untyped-call]
# This file shadows the environment's own.
if _shadowed_spec := importlib.machinery.PathFinder.find_spec("sitecustomize"):
    _import_from_spec(_shadowed_spec)  # type: ignore[no-untyped-call]

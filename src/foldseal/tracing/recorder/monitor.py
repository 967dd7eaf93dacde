"""The `sys.monitoring` callbacks and the audit hook. They observe the program and patch nothing.

Only a call that the user's code makes is recorded, so a pipeline or a search is one event.
"""

from __future__ import annotations

import functools
import glob
import inspect
import os
import re
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Generator
from enum import Enum, auto
from types import CodeType, FrameType
from typing import Any

from .calls import MODEL_PACKAGES, Call, CallRecorder, Handler, find_handler
from .log import EventLog

_UNTRACED_LIBRARIES = frozenset(
    """autogluon catboost cuml fastai flaml h2o jax keras lifelines mxnet prophet pycaret pymc
    pyspark sktime tensorflow torch transformers""".split()  # noqa: SIM905
)
# Libraries that call recorded functions for their own purposes.
_DATA_PACKAGES = frozenset({"pandas", "foldseal", "seaborn"})
_STATISTIC_FUNCTIONS = frozenset(
    """mean nanmean average median nanmedian mode std nanstd var nanvar min nanmin amin max nanmax
    amax ptp quantile nanquantile percentile nanpercentile zscore scale minmax_scale maxabs_scale
    robust_scale with_columns select fill_null fill_nan sum nansum count_nonzero norm corrcoef corr
    pearsonr spearmanr crosstab apply transform pipe""".split()  # noqa: SIM905
)
# Native readers, such as those of Polars and Arrow, raise no audit event.
_READER_PATTERN = r"(read|scan|load)(_\w+|txt)?|ParquetFile|dataset|\w*(sql|execute|query)"
_QUOTED_PATH_PATTERN = r"'([^'\n]+)'|\"([^\"\n]+)\""
_AUDIT_EVENTS = frozenset({"open", "os.system", "subprocess.Popen"})
_PATH_TYPES = str, bytes, os.PathLike
_MAX_PATH_LENGTH, _MAX_PATHS_PER_CALL = 4096, 100
# A splitter's method, and the function that runs the folds of `Plan.predict`.
_SPLITTER_FUNCTIONS = "split", "predict_scored_rows"
# A loop that calls a statistic this often without a prediction is no longer observed.
_MAX_STATISTIC_CALLS = 64
_MIN_STATISTIC_ROWS = 8
_WRAPPER_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# PEP 669 reserves the others for debuggers, coverage tools, profilers and optimizers.
_TOOL_IDS = 4, 3


class _Role(Enum):
    """The role of a code object in a call stack."""

    USER = auto()
    # Model code. It hides the calls below it, including those of a user's callback.
    MODEL = auto()
    # It hides only the calls that it makes itself.
    DATA = auto()
    # A decorator's wrapper, or any other library.
    TRANSPARENT = auto()


def _catch_failures(callback: Callable[..., object]) -> Callable[..., object]:
    """Wrap a method of `Recorder` so that an exception is logged instead of raised."""

    @functools.wraps(callback)
    def call_safely(recorder: Recorder, *arguments: object) -> object:
        try:
            return callback(recorder, *arguments)
        except Exception as error:
            # The exception's message is omitted, since it may quote a label.
            frame = error.__traceback__
            while frame and frame.tb_next:
                frame = frame.tb_next
            function_name = frame.tb_frame.f_code.co_name if frame else ""
            recorder.log.record_failure(f"{type(error).__name__} in {function_name}")
            return None

    return call_safely


class Recorder:
    """Records the library calls and opened files of this process in `directory`."""

    def __init__(self, directory: str) -> None:
        self.log = EventLog(directory)
        self._calls = CallRecorder(self.log)
        self._tool_id: int | None = None
        # Keyed by `id`, because code objects compare by value. An entry keeps its key alive.
        self._code_info: dict[int, tuple[_Role, Handler | None, CodeType]] = {}
        self._active_calls: dict[int, tuple[Call, Generator[None, Any]]] = {}
        self._statistic_counts: Counter[tuple[int, int]] = Counter()
        self._last_prediction_count = 0
        self._opened_paths: set[str] = set()

    @_catch_failures
    def start(self) -> None:
        monitoring, events = sys.monitoring, sys.monitoring.events
        tool_id = next(tool_id for tool_id in _TOOL_IDS if not monitoring.get_tool(tool_id))
        monitoring.use_tool_id(tool_id, "foldseal")
        self._tool_id = tool_id
        for event, callback in (
            (events.PY_START, self._handle_start),
            (events.PY_RETURN, self._handle_return),
            (events.PY_YIELD, self._handle_yield),
            (events.CALL, self._handle_call),
        ):
            monitoring.register_callback(tool_id, event, callback)
        monitoring.restart_events()
        monitoring.set_events(tool_id, events.PY_START)
        # An audit hook cannot be removed, so it must not keep the recorder alive.
        handle_event = weakref.WeakMethod(self._handle_audit_event)

        def handle_audit_event(event: str, arguments: tuple[object, ...]) -> None:
            if event in _AUDIT_EVENTS and (callback := handle_event()):
                callback(event, arguments)

        sys.addaudithook(handle_audit_event)
        self.log.write_event("start")
        for name in _UNTRACED_LIBRARIES & sys.modules.keys():
            self.log.write_event("library", name=name)

    def stop(self) -> None:
        """Stop recording. Python 3.14 and later also remove the callbacks and local events."""
        if self._tool_id is not None:
            sys.monitoring.set_events(self._tool_id, 0)
            sys.monitoring.free_tool_id(self._tool_id)
        self._tool_id = None

    @_catch_failures
    def _handle_start(self, code: CodeType, _offset: int) -> object:
        frame, events = sys._getframe(2), sys.monitoring.events
        role, handler = self._classify_frame(frame)
        is_splitter = code.co_name in _SPLITTER_FUNCTIONS and code.co_argcount > 0
        local_events = events.CALL if role is _Role.USER else 0
        if handler or is_splitter:
            local_events |= events.PY_RETURN | events.PY_YIELD * is_splitter
        if local_events and self._tool_id is not None:
            sys.monitoring.set_local_events(self._tool_id, code, local_events)
        if is_splitter:
            self._start_splitter(frame)
        elif handler:
            self._start_call(frame, handler)
        elif code.co_name == "<module>" and frame.f_globals.get("__name__") in _UNTRACED_LIBRARIES:
            self.log.write_event("library", name=frame.f_globals["__name__"])
        return None if handler or is_splitter else sys.monitoring.DISABLE

    @_catch_failures
    def _handle_return(self, code: CodeType, _offset: int, result: object) -> None:
        frame = sys._getframe(2)
        if code.co_name in _SPLITTER_FUNCTIONS:
            if isinstance(result, list) and (call := self._find_splitter_call(frame)):
                call.folds += result
        elif self._get_active_call(frame):
            _, generator = self._active_calls.pop(id(frame))
            try:
                generator.send(result)
            except StopIteration:
                return

    @_catch_failures
    def _handle_yield(self, code: CodeType, _offset: int, fold: Any) -> None:
        if call := self._find_splitter_call(sys._getframe(2)):
            call.folds.append(fold)

    @_catch_failures
    def _handle_call(self, code: CodeType, offset: int, function: Any, argument: Any) -> object:
        """Record a statistic or a file read in the user's code, and disable any other call site."""
        name = str(getattr(function, "__name__", ""))
        if name not in _STATISTIC_FUNCTIONS:
            return self._record_read(name, argument)
        if self._last_prediction_count != self._calls.prediction_count:
            self._last_prediction_count = self._calls.prediction_count
            self._statistic_counts.clear()
        self._statistic_counts[id(code), offset] += 1
        if self._statistic_counts[id(code), offset] > _MAX_STATISTIC_CALLS:
            return sys.monitoring.DISABLE
        owner = getattr(function, "__self__", None)
        operand = owner if hasattr(type(owner), "shape") else argument
        if isinstance(operand, list | tuple) and name in ("min", "max"):
            return None
        # The length of a lazy frame is unknown, or would run its query.
        shape = getattr(operand, "shape", ()) if _is_array(operand) else ()
        row_count = len(operand) if isinstance(operand, list | tuple) else next(iter(shape), 0)
        is_lazy = type(operand).__name__ == "LazyFrame" or (
            name == "sum" and inspect.isgenerator(operand) and self._calls.prediction_count
        )
        is_relevant = row_count >= _MIN_STATISTIC_ROWS or is_lazy
        if is_relevant and (location := self._find_caller(sys._getframe(2))):
            self._calls.record_statistic(name, operand, location)
        return None

    @_catch_failures
    def _handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Record a file that is opened for reading, or that a command names."""
        if self._tool_id is None:
            return
        if event == "open":
            path, _, flags = arguments
            if isinstance(path, _PATH_TYPES) and not flags & (os.O_WRONLY | os.O_TRUNC):
                self._record_path(os.fsdecode(path))
            return
        command = arguments[event == "subprocess.Popen"]
        for argument in [command] if isinstance(command, _PATH_TYPES) else list(command)[1:]:
            for word in os.fsdecode(argument)[:_MAX_PATH_LENGTH].split():
                self._record_path(word.strip("'\"<"))

    def _record_read(self, function_name: str, argument: object) -> object:
        """Record the paths in the first `argument` of a reader, which may be an SQL query."""
        if not re.fullmatch(_READER_PATTERN, function_name):
            return sys.monitoring.DISABLE
        for value in (
            argument[:_MAX_PATHS_PER_CALL] if isinstance(argument, list | tuple) else [argument]
        ):
            if isinstance(value, str | os.PathLike):
                text = os.fsdecode(value)[:_MAX_PATH_LENGTH]
                for path in (text, *map("".join, re.findall(_QUOTED_PATH_PATTERN, text))):
                    is_pattern = "*" in path and "\0" not in path
                    for match in glob.glob(path, recursive=True) if is_pattern else [path]:
                        self._record_path(match)
        return None

    def _record_path(self, path: str) -> None:
        if path.endswith((".py", ".pyc")) or _is_library_path(path) or "\0" in path:
            return
        if (path := os.path.abspath(path)) not in self._opened_paths:
            self._opened_paths.add(path)
            frame: FrameType | None = sys._getframe()
            while frame and self._classify_frame(frame)[0] is not _Role.USER:
                # A library reads its own resources while it is imported.
                frame = None if frame.f_code.co_name == "<module>" else frame.f_back
            if frame and not path.startswith(self.log.directory):
                self.log.write_event("open", location=_get_location(frame), path=path)

    def _start_call(self, frame: FrameType, handler: Handler) -> None:
        # An entry is stale if its call raised an exception, and the frame's id is reused.
        self._active_calls.pop(id(frame), None)
        if location := self._find_caller(frame.f_back):
            call = Call(frame.f_code, frame.f_locals, location)
            generator = handler(self._calls, call)
            for _ in generator:
                self._active_calls[id(frame)] = call, generator
                break
        elif handler is CallRecorder.record_statsmodels_prediction:
            outer_call, exog = self._find_enclosing_call(frame), frame.f_locals.get("exog")
            if outer_call and exog is not None:
                outer_call.design_matrix = exog

    def _start_splitter(self, frame: FrameType) -> None:
        """Assign the splitter in `frame` to the enclosing call, if that has none yet."""
        call = self._find_enclosing_call(frame)
        if not call or call.folds or call.splitter_frame_id is not None:
            return
        if frame.f_code.co_qualname == "PlanSplitter.split":
            call.folds = list(frame.f_locals["self"])
        elif frame.f_code.co_name == "predict_scored_rows":
            call.folds = [(fit.fit, fit.score) for fit in frame.f_locals["schedule"].iter_fits()]
        elif frame.f_code.co_flags & inspect.CO_GENERATOR or (
            self._classify_frame(frame)[0] is _Role.USER
        ):
            call.splitter_frame_id = id(frame)

    def _find_splitter_call(self, frame: FrameType) -> Call | None:
        """Return the call whose splitter runs in `frame`. joblib may resume it on any thread."""
        calls = (call for call, _ in list(self._active_calls.values()))
        return next((call for call in calls if call.splitter_frame_id == id(frame)), None)

    def _get_active_call(self, frame: FrameType) -> Call | None:
        call, _ = self._active_calls.get(id(frame), (None, None))
        return call if call and call.code is frame.f_code else None

    def _find_enclosing_call(self, frame: FrameType | None) -> Call | None:
        while frame and not (call := self._get_active_call(frame)):
            frame = frame.f_back
        return call if frame else None

    def _find_caller(self, frame: FrameType | None) -> list[Any] | None:
        """Return the location of the user's code at or above `frame`, unless a library hides it."""
        location = None
        while frame:
            role, _ = self._classify_frame(frame)
            if role is _Role.MODEL or (role is _Role.DATA and not location):
                return None
            if role is _Role.USER and not location:
                location = _get_location(frame)
            frame = frame.f_back
        return location

    def _classify_frame(self, frame: FrameType) -> tuple[_Role, Handler | None]:
        code = frame.f_code
        if not (info := self._code_info.get(id(code))):
            module_name = str(frame.f_globals.get("__name__"))
            info = self._code_info[id(code)] = *_classify_code(code, module_name), code
        return info[:2]


def _classify_code(code: CodeType, module_name: str) -> tuple[_Role, Handler | None]:
    """Return the role of `code`, and its handler if its calls are recorded."""
    package, path = module_name.partition(".")[0], code.co_filename
    is_known_library = package in MODEL_PACKAGES or package in _DATA_PACKAGES
    if package == "_foldseal_recorder" or path.endswith("foldseal_notebook.py"):
        return _Role.TRANSPARENT, None
    # Python generates code with a file name in angle brackets, as does `python -c`.
    is_library = is_known_library or _is_library_path(path) or path.startswith("<")
    if module_name == "__main__" or not is_library:
        return _Role.USER, None
    handler = find_handler(code, module_name)
    if handler and (package in MODEL_PACKAGES or code.co_qualname == "Plan.predict"):
        return _Role.MODEL, handler
    if (
        handler
        and code.co_name.startswith(("fit", "predict", "transform"))
        and not is_known_library
    ):
        return _Role.DATA, handler
    is_wrapper = code.co_flags & _WRAPPER_FLAGS == _WRAPPER_FLAGS
    if not handler and (is_wrapper or code.co_name in ("__get__", "__getattribute__")):
        return _Role.TRANSPARENT, None
    if package in _DATA_PACKAGES or module_name.startswith("sklearn.utils"):
        return _Role.DATA, handler
    return _Role.MODEL if package in MODEL_PACKAGES else _Role.TRANSPARENT, handler


def _is_library_path(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) or "site-packages" in path or "dist-packages" in path


def _is_array(value: object) -> bool:
    return type(value).__module__.startswith(("numpy", "pandas", "polars")) and hasattr(
        type(value), "shape"
    )


def _get_location(frame: FrameType) -> list[Any]:
    """Return the file and line of `frame`. The working directory may change later."""
    path = frame.f_code.co_filename
    return [path if path.startswith("<") else os.path.abspath(path), frame.f_lineno or 0]

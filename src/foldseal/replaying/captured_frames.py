"""Detection of frames in a function's globals, closure or defaults, which are not perturbed."""

import dis
import inspect
import sysconfig
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType

from foldseal.tables.frames.detection import (
    is_frame,
    is_library_instance,
)

type _Reference = tuple[str, object]

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_SCALAR_TYPES = frozenset({str, bytes, int, float, bool, type(None)})
_PACKAGE_DIRECTORIES = frozenset({"site-packages", "dist-packages"})
_STANDARD_LIBRARY_PREFIXES = (sysconfig.get_path("stdlib"), "<frozen ")


def find_captured_frames(function: Callable[..., object], sources: Collection[str]) -> list[str]:
    """Return the names of the frames in the globals, closure and defaults of `function`.

    Helper functions, containers and attributes are followed. No user code is executed.
    `sources` are the keywords that replay passes, which override the defaults of `function`.
    """
    names: list[str] = []
    # The values are retained so that their ids are not reused.
    visited: dict[int, object] = {}
    queue: deque[tuple[str, object, Collection[str]]] = deque([("", function, sources)])
    namespaces: list[_Reference] = []
    attribute_names = {"__call__"}
    while queue:
        name, value, overridden = queue.popleft()
        if id(value) not in visited:
            visited[id(value)] = value
            if _is_frame(value):
                names.append(name)
            elif isinstance(value, FunctionType):
                # The program itself may be installed as a package.
                follows_globals = not name or not _is_library_file(value.__code__.co_filename)
                references = _list_function_references(value, overridden, follows_globals)
                queue.extend(
                    (*reference, overridden if _is_wrapped(value, reference[1]) else ())
                    for reference in references
                )
                if follows_globals:
                    attribute_names.update(*(code.co_names for code in _walk_code(value.__code__)))
            elif isinstance(value, partial):
                queue.append((name, value.func, {*overridden, *value.keywords}))
                queue.extend(
                    (*reference, ()) for reference in _list_partial_arguments(value, overridden)
                )
            elif isinstance(value, MethodType):
                queue.extend(
                    [(name, value.__func__, overridden), (name or "self", value.__self__, ())]
                )
            elif isinstance(value, dict | list | tuple):
                queue.extend((*reference, ()) for reference in _list_items(name, value))
            elif not inspect.isroutine(value) or hasattr(value, "__wrapped__"):
                namespaces.append((name or "self", value))
        if not queue:
            # Each function that is found adds attribute names, so all namespaces are revisited.
            attributes = (
                attribute
                for reference in namespaces
                for attribute in _list_attributes(*reference, attribute_names)
            )
            queue.extend(
                (*reference, ()) for reference in attributes if id(reference[1]) not in visited
            )
    return list(dict.fromkeys(names))


def _is_frame(value: object) -> bool:
    is_series = is_library_instance(value, "pandas", "Series")
    return is_series or (not isinstance(value, type) and is_frame(value))


def _is_wrapped(wrapper: FunctionType, value: object) -> bool:
    return value is vars(wrapper).get("__wrapped__")


def _is_library_file(path: str) -> bool:
    """Return whether `path` is in an installed package or the standard library."""
    is_installed = not _PACKAGE_DIRECTORIES.isdisjoint(PurePath(path).parts)
    return is_installed or path.startswith(_STANDARD_LIBRARY_PREFIXES)


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and all code objects nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _list_function_references(
    function: FunctionType, overridden: Collection[str], follows_globals: bool
) -> Iterator[_Reference]:
    """Yield the default arguments, closure variables and globals of `function`.

    Defaults named in `overridden` are skipped. Globals are included only if `follows_globals` is
    true.
    """
    code = function.__code__
    positional_names = code.co_varnames[: code.co_argcount]
    defaults = zip(positional_names[::-1], (function.__defaults__ or ())[::-1], strict=False)
    for name, value in (*defaults, *(function.__kwdefaults__ or {}).items()):
        if name not in overridden:
            yield name, value
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        # The cell of an unassigned variable is empty.
        with suppress(ValueError):
            yield name, cell.cell_contents
    for nested in _walk_code(code) if follows_globals else ():
        for instruction in dis.get_instructions(nested):
            if instruction.opname in _GLOBAL_LOADS and instruction.argval in function.__globals__:
                yield instruction.argval, function.__globals__[instruction.argval]


def _list_partial_arguments(
    function: partial[object], overridden: Collection[str]
) -> Iterator[_Reference]:
    """Yield the arguments that `function` binds, except the `overridden` keywords."""
    code = getattr(function.func, "__code__", None)
    parameters = code.co_varnames[: code.co_argcount] if code else ()
    parameters = parameters[isinstance(function.func, MethodType) :]
    for index, value in enumerate(function.args):
        yield parameters[index] if index < len(parameters) else f"args[{index}]", value
    yield from (
        reference for reference in function.keywords.items() if reference[0] not in overridden
    )


def _list_items(
    name: str, container: dict[object, object] | list[object] | tuple[object, ...]
) -> Iterator[_Reference]:
    """Yield the non-scalar items of `container`, each named by its subscript."""
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        if type(value) not in _SCALAR_TYPES:
            yield f"{name}[{key}]", value


def _list_attributes(name: str, value: object, attribute_names: set[str]) -> Iterator[_Reference]:
    """Yield the non-scalar `attribute_names` of `value`, without running user code."""
    if isinstance(value, ModuleType) and _is_library_file(
        vars(value).get("__file__") or "<frozen "
    ):
        return
    for attribute in sorted({*attribute_names, "__wrapped__"}):
        attribute_value = inspect.getattr_static(value, attribute, None)
        if inspect.ismemberdescriptor(attribute_value) and not isinstance(value, type):
            attribute_value = getattr(value, attribute, None)
        elif isinstance(attribute_value, property):
            attribute_value = attribute_value.fget
        elif isinstance(attribute_value, staticmethod | classmethod):
            attribute_value = attribute_value.__func__
        if type(attribute_value) not in _SCALAR_TYPES:
            yield f"{name}.{attribute}", attribute_value

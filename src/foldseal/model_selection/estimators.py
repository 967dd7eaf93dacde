"""Inspection and cloning of models that follow scikit-learn's conventions."""

import copy
import dis
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, Literal, Protocol

from numpy.typing import ArrayLike
lazy from sklearn.base import clone
lazy from sklearn.pipeline import Pipeline
lazy from sklearn.utils import get_tags

from foldseal.errors import UsageError

# An object of any library that follows scikit-learn's conventions, or a part of one.
type Component = Any
ResponseMethod = Literal["predict_proba", "decision_function", "predict"]

_SCALAR_TYPES = (str, bytes, int, float, type(None), type, ModuleType)
_THRESHOLD_CLASSIFIERS = ("FixedThresholdClassifier", "TunedThresholdClassifierCV")


def is_estimator(value: Component) -> bool:
    """Return whether `value` is an instance of a class with a `fit` method."""
    return not isinstance(value, _SCALAR_TYPES) and hasattr(type(value), "fit")


def get_parameters(estimator: Component) -> dict[str, Component]:
    """Return the constructor parameters of `estimator`, if it has `get_params`."""
    return estimator.get_params(deep=False) if hasattr(estimator, "get_params") else {}


def iter_children(value: Component) -> Iterator[Component]:
    """Yield the items of a container `value`, or the attributes of an estimator `value`."""
    children: Iterable[Component]
    if isinstance(value, Mapping):
        children = value.values()
    elif isinstance(value, list | tuple | set | frozenset):
        children = value
    else:
        children = _get_attributes(value).values() if is_estimator(value) else ()
    return (child for child in children if not isinstance(child, _SCALAR_TYPES))


def iter_components(model: Component) -> Iterator[Component]:
    """Yield `model` and each object that it references, including through closures."""
    pending, visited = [model], dict[int, Component]()
    while pending:
        if id(value := pending.pop()) in visited:
            continue
        visited[id(value)] = value
        yield value
        pending += [*iter_children(value), *_get_captured_values(value)]


def find_fitted_estimator(model: Component) -> Component | None:
    """Return the first fitted estimator that `model` references, or None."""
    estimators = filter(is_estimator, iter_components(model))
    return next(filter(is_fitted, estimators), None)


def has_decision_threshold(model: Component) -> bool:
    """Return whether `model` is or contains one of scikit-learn's threshold classifiers."""
    bases = (base for value in iter_components(model) for base in type(value).__mro__)
    return any(base.__name__ in _THRESHOLD_CLASSIFIERS for base in bases)


def is_from_library(value: Component, library: str) -> bool:
    """Return whether `value` is an instance of a class of `library`, without importing it."""
    return any(base.__module__.partition(".")[0] == library for base in type(value).__mro__)


def is_pipeline(value: Component) -> bool:
    """Return whether `value` is a scikit-learn `Pipeline`."""
    return "sklearn" in sys.modules and isinstance(value, Pipeline)


def is_classifier(model: Component) -> bool:
    """Return whether `model` is fitted on classes, according to its tags or else its methods."""
    if is_from_library(model, "sklearn") and get_tags(model).estimator_type is not None:
        return bool(get_tags(model).estimator_type == "classifier")
    return hasattr(model, "predict_proba") or hasattr(model, "decision_function")


def is_fitted(estimator: Component) -> bool:
    """Return whether `estimator` has fitted state that a new instance of its class lacks.

    A stateless transformer reports that it is fitted, and some constructors set attributes that
    end in an underscore, so scikit-learn's `check_is_fitted` alone would reject both.
    """
    if not (markers := _get_fitted_markers(estimator)):
        return False
    if not hasattr(estimator, "get_params"):
        return bool(markers - set(inspect.signature(type(estimator).__init__).parameters))
    return bool(markers - _get_fitted_markers(type(estimator)(**get_parameters(estimator))))


class Model(Protocol):
    """A predictor with scikit-learn's `fit` and `predict` methods."""

    def fit(self, features: object, labels: object, /) -> object: ...

    def predict(self, features: object, /) -> ArrayLike: ...


def validate_model(model: object) -> None:
    """Raise `UsageError` unless `model` is an instance with `fit` and `predict`."""
    if isinstance(model, type):
        raise UsageError(f"model must be an instance, such as {model.__name__}(), not a class.")
    if not (hasattr(model, "fit") and has_predict_method(model)):
        raise UsageError(
            f"model must have fit and predict methods, but {type(model).__name__} does not."
        )


def validate_unfitted(model: Model) -> None:
    """Raise `UsageError` if a clone of `model` still contains a fitted estimator."""
    if (fitted := find_fitted_estimator(clone_model(model))) is not None:
        raise UsageError(
            f"The model contains a fitted {type(fitted).__name__} that cloning does not reset, so "
            "it may have been fitted on the scored rows. Pass it unfitted. If it was fitted on "
            "other data only, pass allow_fitted=True."
        )


def clone_model(model: Model) -> Model:
    """Return a copy of `model`, using scikit-learn's `clone` if that library is imported.

    `clone` discards fitted state, which may have been learned from scored rows.
    """
    cloned_model: Model = (
        clone(model, safe=False) if "sklearn" in sys.modules else copy.deepcopy(model)
    )
    return cloned_model


def has_predict_method(model: object) -> bool:
    """Return whether `model` or its class has `predict`."""
    # Some models hide `predict` until they are fitted.
    return hasattr(model, "predict") or hasattr(type(model), "predict")


def _get_fitted_markers(estimator: Component) -> set[str]:
    """Return the names of the attributes that indicate that `estimator` is fitted.

    The names follow scikit-learn's conventions.
    """
    markers = {
        name
        for name, value in _get_attributes(estimator).items()
        if name.endswith("_") and not name.startswith("__") and not _is_unset(value)
    }
    if hasattr(type(estimator), "__sklearn_is_fitted__") and estimator.__sklearn_is_fitted__():
        markers.add("__sklearn_is_fitted__")
    return markers


def _is_unset(value: object) -> bool:
    """Return whether `value` is a placeholder: None, False, zero, or an empty list or dict."""
    return value is None or (type(value) in (bool, int, float, list, dict) and not value)


def _get_attributes(value: Component) -> dict[str, Component]:
    return getattr(value, "__dict__", {})


def _get_captured_values(value: Component) -> list[Component]:
    """Return the objects that the callable `value` captures, which cloning does not reset."""
    if isinstance(value, MethodType):
        return [value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if not isinstance(value, FunctionType):
        is_callable_object = callable(value) and not isinstance(value, _SCALAR_TYPES)
        return list(_get_attributes(value).values()) if is_callable_object else []
    captured: list[Component] = [value.__defaults__, value.__kwdefaults__]
    for cell in value.__closure__ or ():
        # The cell of a variable that is not assigned yet is empty.
        with suppress(ValueError):
            captured.append(cell.cell_contents)
    for instruction in dis.get_instructions(value):
        if instruction.opname == "LOAD_GLOBAL":
            item = value.__globals__.get(instruction.argval)
            # Functions of other modules would lead through a whole library.
            if not isinstance(item, FunctionType) or item.__globals__ is value.__globals__:
                captured.append(item)
    return captured

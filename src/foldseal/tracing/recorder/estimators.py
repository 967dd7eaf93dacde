"""Descriptions of fitted estimators, read from their public attributes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

# Steps that learn nothing from their rows, or only which values occur.
_STATELESS_STEPS = frozenset(
    """AdditiveChi2Sampler Binarizer CountVectorizer DictVectorizer FeatureHasher
    FunctionTransformer GaussianRandomProjection HashingVectorizer KernelCenterer LabelBinarizer
    LabelEncoder MissingIndicator MultiLabelBinarizer Normalizer OneHotEncoder OrdinalEncoder
    BinaryEncoder PolynomialCountSketch PolynomialFeatures RBFSampler SkewedChi2Sampler
    SparseRandomProjection""".split()  # noqa: SIM905
)
# Steps that learn nothing if all these parameters have these values.
_STATELESS_PARAMETERS: dict[str, dict[str, object]] = {
    "SimpleImputer": {"strategy": "constant"},
    "StandardScaler": {"with_mean": False, "with_std": False},
    "TfidfTransformer": {"use_idf": False},
    "TfidfVectorizer": {"use_idf": False},
}
_LABEL_STEP_PATTERN = (
    r"Target|Select|RFE|Discriminant|PLS|CCA|Neighborhood|WOE|LeaveOneOut|CatBoost|MEstimate|Stein"
)
_MAX_DESCRIBED_ITEMS = 100
_INPUT_ATTRIBUTES = frozenset({"n_features_in_", "feature_names_in_"})
# Parameters that do not distinguish two settings of a model.
_IGNORED_PARAMETER_PATTERN = r"(^|__)(random_state|seed|n_jobs|nthread|num_threads|verbos\w+)$"


def get_package(value: object) -> str:
    """Return the top-level package that defines the class of `value`."""
    return type(value).__module__.partition(".")[0]


def list_base_packages(value: object) -> list[str]:
    """Return the top-level packages of the class of `value`, and then of its base classes."""
    return [str(base.__module__).partition(".")[0] for base in type(value).__mro__]


def iter_components(estimator: Any) -> Iterator[Any]:
    """Yield `estimator`, and recursively the fitted estimators that it applies."""
    yield estimator
    for child in _list_children(estimator):
        yield from iter_components(child)


def get_family_name(estimator: Any) -> str:
    """Return the name of the algorithm that makes the predictions of `estimator`."""
    name = type(estimator).__name__
    if name.endswith("SearchCV"):
        return get_family_name(getattr(estimator, "best_estimator_", estimator.estimator))
    if name == "Pipeline":
        return get_family_name(estimator.steps[-1][1])
    package = get_package(estimator)
    return package if package in ("lightgbm", "xgboost") else name.removesuffix("CV")


def describe_settings(estimator: Any) -> str:
    """Return the class and the hyperparameters of `estimator`, or of a search's best one."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    return f"{type(estimator).__name__}{describe_parameters(parameters)}"


def describe_parameters(value: Any) -> str:
    """Return a representation of the parameters in `value` that has no address and no data."""
    if isinstance(value, Mapping):
        items = (
            f"{key}={describe_parameters(item)}"
            for key, item in value.items()
            if not re.search(_IGNORED_PARAMETER_PATTERN, str(key))
        )
        return f"({', '.join(sorted(items))})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(describe_parameters, value[:_MAX_DESCRIBED_ITEMS]))}]"
    if isinstance(value, str | int | float | None) or getattr(value, "shape", None) == ():
        return str(value)
    return str(getattr(value, "__name__", type(value).__name__))


def list_learned_steps(estimator: Any) -> list[tuple[str, bool]]:
    """Return the name of each step that learned from its rows, and whether it uses the label."""
    return [
        (name, re.search(_LABEL_STEP_PATTERN, name) is not None)
        for step in iter_components(estimator)
        if not _list_children(step) and _has_learned_state(step, name := type(step).__name__)
    ]


def has_stopped_on_evaluation_set(estimator: Any) -> bool:
    """Return whether early stopping was active in the fit of `estimator` or of a component."""
    for component in iter_components(estimator):
        # XGBoost has the attribute only after early stopping, and LightGBM otherwise has 0.
        if get_package(component) == "xgboost" and hasattr(component, "best_iteration"):
            return True
        names = "best_iteration_", "best_iteration", "do_early_stopping_"
        if any(getattr(component, name, None) for name in names):
            return True
    return False


def count_candidates(estimator: Any) -> int:
    """Return the number of settings that a search in `estimator` compared, or 1."""
    for component in iter_components(estimator):
        results = getattr(component, "cv_results_", None)
        if isinstance(results, dict) and "params" in results:
            return len(results["params"])
    for name in ("alphas_", "Cs_", "alphas"):
        if type(estimator).__name__.endswith("CV") and hasattr(estimator, name):
            return int(getattr(values := getattr(estimator, name), "size", 0) or len(values))
    return 1


def _list_children(estimator: Any) -> list[Any]:
    """Return the estimators in a search, a pipeline, a union or a column transformer."""
    attributes = getattr(estimator, "__dict__", {})
    if "best_estimator_" in attributes:
        return [attributes["best_estimator_"]]
    names = "transformers_", "steps", "transformer_list"
    entries = next((attributes[name] for name in names if name in attributes), ())
    return [
        entry[1]
        for entry in (entries if isinstance(entries, list | tuple) else ())
        if isinstance(entry, tuple) and hasattr(entry[1], "fit")
    ]


def _has_learned_state(step: Any, name: str) -> bool:
    if name in _STATELESS_STEPS or not hasattr(step, "get_params"):
        return False
    parameters = step.get_params(deep=False)
    if (expected := _STATELESS_PARAMETERS.get(name)) and all(
        parameters[key] == value for key, value in expected.items()
    ):
        return False
    # TfidfVectorizer has its state in a private attribute, but also has `vocabulary_`.
    return any(
        not key.startswith("_") for key in vars(step).keys() - parameters.keys() - _INPUT_ATTRIBUTES
    )

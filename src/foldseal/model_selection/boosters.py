"""Passing an evaluation set to a booster: an estimator whose `fit` accepts one.

The booster is the model itself, the final step of a pipeline, or the estimator of a search.
"""

import inspect
from dataclasses import replace

from foldseal.errors import UsageError
from foldseal.model_selection.estimators import (
    Component,
    get_parameters,
    is_from_library,
    is_pipeline,
)
from foldseal.model_selection.fit_data import (
    EVALUATION_KEYWORDS,
    FitData,
    Keywords,
    split_pipeline_keywords,
)

# The libraries' names for the evaluation set's counterpart of a keyword such as `sample_weight`.
_LIST_KEYWORD_PATTERNS = ("eval_{}", "{}_eval_set")
_SINGLE_KEYWORD_PATTERN = "{}_val"
# The keywords with one value for each row or query. Others, such as `callbacks`, apply to the fit.
_ROW_KEYWORDS = ("sample_weight", "init_score", "base_margin", "group", "qid")


def find_booster(model: Component) -> Component:
    """Return the booster of `model`, or raise `UsageError` if it has none."""
    while is_pipeline(model):
        if any(hasattr(step, "fit_resample") for _, step in model.steps):
            raise UsageError("early_stopping does not support a pipeline that resamples rows.")
        model = model[-1]
    if _is_search(model) and is_pipeline(model := model.estimator):
        raise UsageError(
            "early_stopping does not support a search over a pipeline, because the evaluation set "
            "would not be transformed. Make the search the final step of the pipeline."
        )
    if _get_fit_keywords(model).isdisjoint(EVALUATION_KEYWORDS):
        raise UsageError(
            f"early_stopping requires a model whose fit accepts an evaluation set, but "
            f"{type(model).__name__} does not. Use LightGBM, XGBoost or HistGradientBoosting, "
            "alone, in a search or as the final step of a pipeline."
        )
    if get_parameters(model).get("early_stopping") is False:
        raise UsageError(
            f"early_stopping has no effect on {type(model).__name__}(early_stopping=False). Set "
            "that parameter to True."
        )
    return model


def fit_with_evaluation_set(model: Component, data: FitData, evaluation: FitData) -> None:
    """Fit `model` on `data`, and stop its booster early on `evaluation`."""
    if is_pipeline(model):
        fit_with_evaluation_set(model[-1], *_fit_transformers(model, data, evaluation))
        return
    booster = find_booster(model)
    keywords = _build_evaluation_keywords(booster, evaluation)
    if conflicts := [name for name in data.keywords if name in keywords]:
        raise UsageError(f"fit_params returns {conflicts[0]!r}, which early_stopping sets.")
    if is_from_library(booster, "xgboost"):
        # By default, XGBoost prints the evaluation of every round.
        keywords["verbose"] = False
    model.fit(data.features, data.labels, **keywords | data.keywords)
    # A search without a refit has no model, and fails in `predict`.
    if model is booster or hasattr(model, "best_estimator_"):
        _validate_stopping_was_enabled(getattr(model, "best_estimator_", model))


def _fit_transformers(
    pipeline: Component, data: FitData, evaluation: FitData
) -> tuple[FitData, FitData]:
    """Fit the transformers of `pipeline` on `data`, and return the inputs of its final step.

    `Pipeline.fit` would pass the evaluation set to the final step untransformed.
    """
    transformer_keywords, final_keywords = split_pipeline_keywords(pipeline, data.keywords)
    data = replace(data, keywords=final_keywords)
    evaluation = replace(
        evaluation, keywords=split_pipeline_keywords(pipeline, evaluation.keywords)[1]
    )
    if len(pipeline) == 1:
        return data, evaluation
    transformers = pipeline[:-1]
    features = transformers.fit_transform(data.features, data.labels, **transformer_keywords)
    # A pipeline with `memory` fits clones of its steps.
    pipeline.steps = [*transformers.steps, pipeline.steps[-1]]
    return (
        replace(data, features=features),
        replace(evaluation, features=transformers.transform(evaluation.features)),
    )


def _build_evaluation_keywords(booster: Component, evaluation: FitData) -> Keywords:
    """Return the keywords that pass `evaluation` to the `fit` method of `booster`."""
    accepted, features, labels = _get_fit_keywords(booster), evaluation.features, evaluation.labels
    keywords: Keywords
    # LightGBM accepts `eval_set` too, but deprecates it.
    if "eval_X" in accepted:
        keywords = {"eval_X": (features,), "eval_y": (labels,)}
    elif "eval_set" in accepted:
        keywords = {"eval_set": [(features, labels)]}
    else:
        keywords = {"X_val": features, "y_val": labels}
    values = {name: evaluation.keywords.get(name) for name in _ROW_KEYWORDS}
    # An unweighted evaluation would penalize what the class weights make the model learn.
    values["class_weight"] = get_parameters(booster).get("class_weight")
    for name, value in values.items():
        candidates: Keywords = {pattern.format(name): [value] for pattern in _LIST_KEYWORD_PATTERNS}
        candidates[_SINGLE_KEYWORD_PATTERN.format(name)] = value
        if value is not None:
            keywords |= {keyword: candidates[keyword] for keyword in accepted & candidates.keys()}
    return keywords


def _validate_stopping_was_enabled(booster: Component) -> None:
    """Raise `UsageError` if the fitted `booster` did not select a best iteration.

    Parameter aliases and callbacks can enable early stopping, so only the result shows it reliably.
    """
    if is_from_library(booster, "lightgbm"):
        is_enabled = booster.best_iteration_ > 0
    elif is_from_library(booster, "xgboost"):
        is_enabled = hasattr(booster, "best_iteration")
    else:
        return
    if not is_enabled:
        name = type(booster).__name__
        raise UsageError(
            f"early_stopping has no effect, because {name} did not use the evaluation set to stop. "
            f"Set the number of rounds, as in {name}(early_stopping_rounds=50). LightGBM's dart "
            "mode cannot stop early."
        )


def _is_search(model: Component) -> bool:
    """Return whether `model` is a hyperparameter search, which forwards its keywords."""
    return get_parameters(model).keys() >= {"estimator", "cv", "refit"}


def _get_fit_keywords(estimator: Component) -> set[str]:
    """Return the parameter names of `estimator.fit`, following `**kwargs` to base classes."""
    names = set[str]()
    for base in type(estimator).__mro__:
        if "fit" in vars(base):
            parameters = inspect.signature(base.fit).parameters  # type: ignore[attr-defined]
            names |= parameters.keys()
            if all(item.kind is not item.VAR_KEYWORD for item in parameters.values()):
                break
    return names

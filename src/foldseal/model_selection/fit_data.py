"""The arguments of one call of a model's `fit`, and their routing through a pipeline."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from sklearn import get_config
lazy from sklearn.utils.metadata_routing import get_routing_for_object, process_routing

from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.model_selection.estimators import Component, find_fitted_estimator, is_pipeline

type Keywords = dict[str, Any]
# Takes the fit rows as a frame, and returns keywords for `fit`.
type FitParams = Callable[[Any], Mapping[str, object]]

# The keywords of LightGBM, XGBoost and scikit-learn for the evaluation set's features.
EVALUATION_KEYWORDS = ("eval_X", "eval_set", "X_val")
# The keywords with which LightGBM and XGBoost continue training a fitted booster.
_INITIAL_MODEL_KEYWORDS = ("init_model", "xgb_model")


@identity_dataclass
class FitData:
    """The features, labels and keywords of a set of rows."""

    features: object
    labels: NDArray[np.generic]
    keywords: Keywords


def call_fit_params(fit_params: FitParams, rows: object, allow_fitted: bool) -> Keywords:
    """Return the validated keywords that `fit_params` returns for the frame `rows`."""
    keywords: object = fit_params(rows)
    if not isinstance(keywords, Mapping) or not all(isinstance(name, str) for name in keywords):
        raise UsageError(
            "fit_params must return a dict of keywords for fit, such as {'sample_weight': "
            f"weights}}, not {type(keywords).__name__}."
        )
    for name, value in keywords.items():
        if name.split("__")[-1] in EVALUATION_KEYWORDS:
            raise UsageError(
                f"fit_params returns {name!r}, which may have scored rows. Pass early_stopping, "
                "which holds out part of the fit rows."
            )
        is_initial_model = name.split("__")[-1] in _INITIAL_MODEL_KEYWORDS and value is not None
        if not allow_fitted and (is_initial_model or find_fitted_estimator(value) is not None):
            raise UsageError(
                f"fit_params returns a fitted model in {name!r}, which may have been fitted on the "
                "scored rows. If it was fitted on other data only, pass allow_fitted=True."
            )
    return dict(keywords)


def qualify_keywords(model: Component, keywords: Keywords) -> Keywords:
    """Address each keyword that names no step to the final step, if `model` is a pipeline.

    With metadata routing enabled, scikit-learn routes such keywords itself.
    """
    if not keywords or not is_pipeline(model) or get_config()["enable_metadata_routing"]:
        return keywords
    transformer_keywords, final_keywords = split_pipeline_keywords(model, keywords)
    step_name, final_step = model.steps[-1]
    final_keywords = qualify_keywords(final_step, final_keywords)
    return transformer_keywords | {
        f"{step_name}__{name}": value for name, value in final_keywords.items()
    }


def split_pipeline_keywords(pipeline: Component, keywords: Keywords) -> tuple[Keywords, Keywords]:
    """Return the `keywords` for `pipeline[:-1]`, and those for its final step."""
    step_name = pipeline.steps[-1][0]
    if get_config()["enable_metadata_routing"]:
        final_keywords = process_routing(pipeline, "fit", **keywords)[step_name]["fit"]
        names = (
            get_routing_for_object(pipeline[:-1]).consumes("fit_transform", keywords)
            if len(pipeline) > 1
            else ()
        )
        return {name: keywords[name] for name in names}, dict(final_keywords)
    transformer_keywords, final_keywords = {}, {}
    for name, value in keywords.items():
        if "__" in name and not name.startswith(f"{step_name}__"):
            transformer_keywords[name] = value
        else:
            final_keywords[name.removeprefix(f"{step_name}__")] = value
    return transformer_keywords, final_keywords

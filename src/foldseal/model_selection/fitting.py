"""One fit of a cloned model and its predictions, which may run in a worker process."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from foldseal.errors import UsageError
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.model_selection.boosters import find_booster, fit_with_evaluation_set
from foldseal.model_selection.estimators import (
    Component,
    Model,
    ResponseMethod,
    clone_model,
    is_classifier,
    is_from_library,
)
from foldseal.model_selection.fit_data import FitData, qualify_keywords


@frozen_dataclass
class FitOptions:
    """The settings of `fit_and_predict` that all folds share."""

    # Response methods in order of preference. The first that the fitted model has is called.
    methods: tuple[ResponseMethod, ...]
    has_classes: bool
    # The positive class of a binary label, as the model receives it.
    positive_class: object


@identity_dataclass
class ModelOutput:
    """The output of `method`. Unless that is `predict`, `classes` gives the order of classes."""

    method: ResponseMethod
    values: NDArray[np.generic]
    classes: NDArray[np.generic] | None = None


def fit_and_predict(
    model: Model,
    data: FitData,
    evaluation: FitData | None,
    score_features: object,
    options: FitOptions,
) -> ModelOutput:
    """Fit `model` on `data`, and return its output on `score_features`.

    `evaluation` is the evaluation set for early stopping, if any.
    """
    model, class_by_code = _fit_model(model, data, evaluation, options)
    # A search may expose `predict_proba` only after it is fitted.
    method = next((name for name in options.methods if getattr(model, name, None)), None)
    if method is None:
        raise UsageError(
            f"method={options.methods[0]!r}, but {type(model).__name__} has no such method."
        )
    values = np.asarray(getattr(model, method)(score_features))
    if method == "predict":
        return ModelOutput(method, _decode_classes(values, class_by_code))
    classes = getattr(model, "classes_", None)
    if classes is not None:
        classes = _decode_classes(np.asarray(classes), class_by_code)
    else:
        classes = np.unique(data.labels) if class_by_code is None else class_by_code
    return ModelOutput(method, values.astype(np.float64), classes)


def _fit_model(
    model: Model, data: FitData, evaluation: FitData | None, options: FitOptions
) -> tuple[Model, NDArray[np.generic] | None]:
    """Return the fitted model, and the class of each code if it was fitted on class codes.

    Parameters such as `class_weight` refer to classes by name, so the names are tried first. Some
    classifiers, such as XGBoost's, raise `ValueError` unless the classes are 0 to n - 1.
    """
    if (
        evaluation
        and is_from_library(booster := find_booster(model), "lightgbm")
        and is_classifier(booster)
    ):
        # LightGBM 4.7 encodes the classes of `y` but not those of `eval_y`.
        classes = np.unique(data.labels)
        _encode_class_weight(booster, classes)
        _call_fit(model, data, evaluation, classes)
        return model, classes
    try:
        _call_fit(model, data, evaluation)
    except ValueError as error:
        classes = np.unique(data.labels)
        if not options.has_classes or classes.tolist() == list(range(len(classes))):
            raise
        if len(classes) == 2 and classes[0] == options.positive_class:
            classes = classes[::-1]
        model = clone_model(model)
        try:
            _call_fit(model, data, evaluation, classes)
        except ValueError as encoded_error:
            # The first error may concern only the names, and hide this one.
            raise encoded_error from error
        # A regressor accepts the codes too, but its predictions are not classes.
        if not any(hasattr(model, name) for name in ("classes_", "predict_proba")):
            raise
        return model, classes
    return model, None


def _call_fit(
    model: Component,
    data: FitData,
    evaluation: FitData | None,
    class_by_code: NDArray[np.generic] | None = None,
) -> None:
    """Fit `model`, on class codes if `class_by_code` is not None."""
    if class_by_code is not None:
        data = _encode_classes(data, class_by_code)
        evaluation = evaluation and _encode_classes(evaluation, class_by_code)
    if evaluation:
        fit_with_evaluation_set(model, data, evaluation)
    else:
        model.fit(data.features, data.labels, **qualify_keywords(model, data.keywords))


def _encode_class_weight(classifier: Component, class_by_code: NDArray[np.generic]) -> None:
    """Replace the class names in the `class_weight` of `classifier` with their codes."""
    if isinstance(weights := classifier.class_weight, dict):
        codes = {name: code for code, name in enumerate(class_by_code.tolist())}
        if unknown_classes := [name for name in weights if name not in codes]:
            raise UsageError(
                f"class_weight has the class {unknown_classes[0]!r}, which the fit rows lack."
            )
        classifier.set_params(class_weight={codes[name]: weights[name] for name in weights})


def _encode_classes(data: FitData, class_by_code: NDArray[np.generic]) -> FitData:
    order = np.argsort(class_by_code)
    return replace(data, labels=order[np.searchsorted(class_by_code[order], data.labels)])


def _decode_classes(
    values: NDArray[np.generic], class_by_code: NDArray[np.generic] | None
) -> NDArray[np.generic]:
    """Map the class codes in `values` to classes with `class_by_code`.

    `values` is unchanged if the model was not fitted on class codes.
    """
    return values if class_by_code is None else class_by_code[values.astype(np.intp)]

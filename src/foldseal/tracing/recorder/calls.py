"""Which library calls are recorded, and the event that each one writes.

A handler is a generator. It runs up to its `yield` when the call starts, because the call may
modify its input, and is resumed with the call's result.
"""

from __future__ import annotations

import inspect
import itertools
import weakref
from collections.abc import Callable, Generator, Mapping
from functools import cached_property
from types import CodeType
from typing import TYPE_CHECKING, Any

from . import estimators
from .log import EventLog

if TYPE_CHECKING:
    from .matrices import MatrixWriter

MODEL_PACKAGES = frozenset({"sklearn", "imblearn", "lightgbm", "xgboost", "statsmodels"})
_FIT_METHODS = frozenset({"fit", "partial_fit", "fit_transform", "fit_predict", "fit_resample"})
_PREDICT_METHODS = frozenset(
    """predict predict_proba predict_log_proba decision_function score_samples
    inplace_predict""".split()  # noqa: SIM905
)
_CROSS_VALIDATION_FUNCTIONS = frozenset(
    """cross_val_score cross_validate cross_val_predict learning_curve validation_curve
    permutation_test_score""".split()  # noqa: SIM905
)
_RANKING_FUNCTIONS = frozenset(
    """chi2 f_classif f_regression r_regression mutual_info_classif
    mutual_info_regression""".split()  # noqa: SIM905
)
_CORRELATION_FUNCTIONS = "corrcoef", "pearsonr", "spearmanr", "Series.corr"
_METRIC_MODULES = "sklearn.metrics", "imblearn.metrics", "statsmodels.tools.eval_measures"
_LABEL_PARAMETERS = "y_true", "labels_true", "y1", "x1"
_STATSMODELS_PREDICTIONS = "predict", "get_prediction", "forecast", "get_forecast", "fittedvalues"
_GROUP_METHODS = frozenset({"mean", "median", "agg", "aggregate", "transform", "apply"})

type Handler = Callable[[CallRecorder, Call], Generator[None, Any]]


class Call:
    """One outermost call of a library function."""

    def __init__(self, code: CodeType, variables: Mapping[str, Any], location: list[Any]) -> None:
        self.code, self.name, self.location = code, code.co_name, location
        self.arguments = dict(variables)
        # Padded, since a function of another library may have fewer parameters.
        names = *code.co_varnames[: code.co_argcount], "", "", "", ""
        self.positional: list[Any] = [variables.get(name) for name in names]
        if code.co_flags & inspect.CO_VARKEYWORDS:
            has_varargs = bool(code.co_flags & inspect.CO_VARARGS)
            name = code.co_varnames[code.co_argcount + code.co_kwonlyargcount + has_varargs]
            self.arguments.update(variables[name])
        # The folds of the first splitter that the call runs, and the frame id of its generator.
        self.folds: list[tuple[Any, Any]] = []
        self.splitter_frame_id: int | None = None
        # The design matrix that statsmodels builds from a formula.
        self.design_matrix: Any = None

    def find_argument(self, *suffixes: str) -> Any:
        """Return the first argument named one of `suffixes`, with or without a pipeline prefix."""
        values = (
            value
            for name, value in self.arguments.items()
            if name.rpartition("__")[2] in suffixes and value is not None
        )
        return next(values, None)


def find_handler(code: CodeType, module_name: str) -> Handler | None:
    """Return the handler of the library function `code`, or None if it is not recorded."""
    package, name = module_name.partition(".")[0], code.co_name
    parameters = code.co_varnames[: code.co_argcount]
    is_method = parameters[:1] == ("self",)
    if package == "foldseal":
        return {
            "Plan.predict": CallRecorder.record_plan_prediction,
            "Plan.cv": CallRecorder.record_plan_use,
            "Plan.nested": CallRecorder.record_plan_use,
        }.get(code.co_qualname)
    if code.co_qualname in _CORRELATION_FUNCTIONS and package in ("numpy", "scipy", "pandas"):
        return CallRecorder.record_correlation
    if package == "pandas":
        if name in _GROUP_METHODS and "GroupBy." in code.co_qualname:
            return CallRecorder.record_group_statistic
        return {
            "DataFrame.corr": CallRecorder.record_ranking,
            "DataFrame.corrwith": CallRecorder.record_ranking,
            "IndexOpsMixin.value_counts": CallRecorder.record_group_statistic,
            "NDFrame.sample": CallRecorder.record_sampling,
            "get_dummies": CallRecorder.record_dummies,
        }.get(code.co_qualname)
    if module_name.startswith(_METRIC_MODULES):
        if name in ("from_estimator", "__call__") and parameters[1:3] == ("estimator", "X"):
            return CallRecorder.record_scorer
        is_metric = any(parameter in _LABEL_PARAMETERS for parameter in parameters[:2])
        return CallRecorder.record_metric if is_metric and not name.startswith("_") else None
    if package == "statsmodels":
        if is_method and name in ("fit", "fit_regularized"):
            return CallRecorder.record_statsmodels_fit
        is_prediction = name in _STATSMODELS_PREDICTIONS
        return CallRecorder.record_statsmodels_prediction if is_method and is_prediction else None
    if package in ("lightgbm", "xgboost"):
        if code.co_qualname in ("train", "cv"):
            return CallRecorder.record_booster
        if code.co_qualname in ("Dataset.subset", "DMatrix.slice"):
            return CallRecorder.record_dataset_subset
        if name == "create_valid" or code.co_qualname.endswith(
            ("Dataset.__init__", "DMatrix.__init__")
        ):
            return CallRecorder.record_dataset
    if is_method:
        # Other packages are included, since their estimators may derive from scikit-learn's.
        if name in _FIT_METHODS:
            return CallRecorder.record_fit
        if name in _PREDICT_METHODS or name == "transform":
            return CallRecorder.record_application
        if name == "feature_importances_":
            return CallRecorder.record_importances
        return CallRecorder.record_scorer if name == "score" else None
    if package != "sklearn":
        return None
    if name in _CROSS_VALIDATION_FUNCTIONS:
        return CallRecorder.record_cross_validation
    if name in _RANKING_FUNCTIONS:
        return CallRecorder.record_ranking
    return {
        "train_test_split": CallRecorder.record_split,
        "resample": CallRecorder.record_sampling,
    }.get(name)


class _IdentityMap:
    """A mapping from objects, by identity, that does not keep them alive."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], Any]] = {}

    def get(self, key: object) -> Any:
        reference, value = self._entries.get(id(key), (None, None))
        return value if reference and reference() is key else None

    def set(self, key: object, value: object) -> None:
        self._entries[id(key)] = weakref.ref(key), value


class CallRecorder:
    """The handlers, and the state that links a prediction to its fit."""

    def __init__(self, log: EventLog) -> None:
        self._log, self._fit_numbers = log, itertools.count()
        self._fit_ids, self._datasets = _IdentityMap(), _IdentityMap()
        self.prediction_count = 0

    @cached_property
    def _writer(self) -> MatrixWriter:
        # Imported late, since a program may configure NumPy's threads before it imports NumPy.
        from .matrices import MatrixWriter

        return MatrixWriter(self._log)

    def record_statistic(self, name: str, operand: object, location: list[Any]) -> None:
        self._log.write_event(
            "statistic", location=location, name=name, input=self._write_matrix(operand)
        )

    def record_plan_use(self, call: Call) -> Generator[None, Any]:
        yield
        self._log.write_event("plan")

    def record_fit(self, call: Call) -> Generator[None, Any]:
        estimator, data, labels = call.positional[:3]
        if not self._is_traced(estimator):
            return
        features, labels = self._write_matrix(data), self._write_matrix(labels)
        # A warm start keeps the trees of an ensemble, but only initializes other models.
        is_ensemble = type(estimator).__module__.startswith("sklearn.ensemble")
        is_continued = call.name == "partial_fit" or (
            is_ensemble and vars(estimator).get("warm_start")
        )
        previous_fit = self._fit_ids.get(estimator if is_continued else _find_initial_model(call))
        result = yield
        name = type(estimator).__name__
        is_step = not hasattr(estimator, "predict") or call.name == "fit_transform"
        is_stopped = estimators.has_stopped_on_evaluation_set(estimator)
        support = estimator.get_support() if hasattr(estimator, "get_support") else None
        fit_id = self._write_fit(
            call,
            list(estimators.iter_components(estimator)),
            **self._describe_estimator(estimator),
            features=features,
            labels=labels,
            is_step=is_step,
            learned_steps=estimators.list_learned_steps(estimator),
            stopping_sets=self._write_stopping_sets(call) if is_stopped else [],
            candidate_count=estimators.count_candidates(estimator),
            folds=self._write_folds(call.folds, data) if name.endswith("SearchCV") else None,
            previous_fit=previous_fit,
        )
        if support is not None:
            self._write_ranking(call, name, features, support, is_support=True)
        elif getattr(coefficients := vars(estimator).get("coef_"), "ndim", 0) in (1, 2):
            self._write_ranking(call, "coef_", None, coefficients.T, fit=fit_id)
        if call.name == "fit_resample":
            self._write_application(call, "resample", name, fit_id, features, result[0])
        elif call.name != "fit" and call.name != "partial_fit":
            method = "transform" if is_step else "predict"
            self._write_application(call, method, name, fit_id, features, result)

    def record_application(self, call: Call) -> Generator[None, Any]:
        estimator = call.positional[0]
        if not self._is_traced(estimator):
            return
        features, _ = self._write_dataset(call.positional[1])
        result = yield
        method = "transform" if call.name == "transform" else "predict"
        self._write_estimator_call(call, method, estimator, features, result)

    def record_scorer(self, call: Call) -> Generator[None, Any]:
        estimator, data, labels = call.positional[0 if call.name == "score" else 1 :][:3]
        if not self._is_traced(estimator):
            return
        features, labels = self._write_matrix(data), self._write_matrix(labels)
        yield
        self._write_estimator_call(call, "score", estimator, features, None, labels=labels)

    def record_metric(self, call: Call) -> Generator[None, Any]:
        values = call.positional[call.name == "from_predictions" :][:2]
        if values[1] is None:
            values[1] = call.find_argument("y_score", "y_pred", "y_proba", "y_prob")
        labels, predictions = map(self._write_matrix, values)
        yield
        self._log.write_event(
            "metric", location=call.location, name=call.name, labels=labels, input=predictions
        )

    def record_cross_validation(self, call: Call) -> Generator[None, Any]:
        estimator, data, labels = call.positional[:3]
        features, labels = self._write_matrix(data), self._write_matrix(labels)
        result = yield
        is_curve = call.name == "validation_curve"
        fit_id = self._write_fit(
            call,
            [],
            **self._describe_estimator(estimator),
            features=features,
            labels=labels,
            folds=self._write_folds(call.folds, data),
            candidate_count=len(call.arguments["param_range"]) if is_curve else 1,
            is_cross_validation=True,
        )
        if call.name == "cross_val_predict":
            self._write_application(call, "predict", call.name, fit_id, features, result)

    def record_plan_prediction(self, call: Call) -> Generator[None, Any]:
        plan, model, frame = call.positional[:3]
        features, result = call.arguments["features"], (yield)
        if isinstance(features, str) or hasattr(features, "__len__"):
            columns = [features] if isinstance(features, str) else list(features)
            if hasattr(frame, "iloc"):
                frame = frame[columns]
            elif hasattr(frame, "get_columns") or hasattr(frame, "column_names"):
                frame = frame.select(columns)
        features = self._write_matrix(frame)
        fit_id = self._write_fit(
            call,
            [],
            **self._describe_estimator(model),
            features=features,
            folds=self._write_folds(call.folds, frame) if features else [],
            is_cross_validation=True,
            plan=[plan.report.audits[0].evidence["contract_sha256"], plan.name],
            plan_split=call.arguments.get("split", "folds"),
        )
        self._log.write_event("plan")
        self._write_application(call, "predict", "Plan.predict", fit_id, None, result)

    def record_split(self, call: Call) -> Generator[None, Any]:
        inputs = list(map(self._write_matrix, arrays := call.arguments["arrays"]))
        result = yield
        # Without shuffling, no splitter runs.
        stops = _count_rows(result[0]), _count_rows(result[0]) + _count_rows(result[1])
        folds = call.folds or [(range(stops[0]), range(*stops))]
        self._log.write_event(
            "split",
            location=call.location,
            inputs=inputs,
            outputs=list(map(self._write_matrix, result)),
            folds=self._write_folds(folds[:1], arrays[0]),
        )

    def record_sampling(self, call: Call) -> Generator[None, Any]:
        if not call.arguments.get("replace"):
            return
        arrays = call.arguments.get("arrays") or call.positional[:1]
        features = self._write_matrix(arrays[0])
        result = yield
        output = result[0] if len(arrays) > 1 else result
        self._write_application(call, "resample", call.name, None, features, output)

    def record_dummies(self, call: Call) -> Generator[None, Any]:
        features = self._write_matrix(call.positional[0])
        self._write_application(call, "transform", call.name, None, features, (yield))

    def record_group_statistic(self, call: Call) -> Generator[None, Any]:
        if call.name == "value_counts" and not call.arguments["normalize"]:
            return
        operand, result = call.positional[0], (yield)
        self._log.write_event(
            "statistic",
            location=call.location,
            name=call.name,
            input=self._write_matrix(operand if call.name == "value_counts" else operand.obj),
            output=self._write_matrix(result),
        )

    def record_ranking(self, call: Call) -> Generator[None, Any]:
        data, result = call.positional[0], (yield)
        scores = result[0] if isinstance(result, tuple) else result
        if hasattr(scores, "iloc"):
            # `corr` may omit columns that are not numeric.
            data = data.loc[:, data.columns.isin(scores.index)]
        self._write_ranking(call, call.name, self._write_matrix(data), scores)

    def record_correlation(self, call: Call) -> Generator[None, Any]:
        data, result = call.positional[0], (yield)
        scores = getattr(result, "statistic", result)
        if getattr(data, "ndim", 0) == 2 and call.name == "corrcoef":
            data = data.T if call.arguments["rowvar"] else data
            # A second argument, such as the label, adds the last columns.
            scores = scores[: (count := data.shape[1])]
            scores = scores[:, count:] if scores.shape[1] > count else scores
            self._write_ranking(call, call.name, self._write_matrix(data), scores)
        elif getattr(data, "ndim", 0) == 1 and getattr(scores, "size", 1) in (1, 4):
            self._log.write_event(
                "correlation",
                location=call.location,
                name=call.name,
                input=self._write_matrix(data),
                score=float(scores[0, 1] if getattr(scores, "ndim", 0) == 2 else scores),
            )

    def record_importances(self, call: Call) -> Generator[None, Any]:
        scores = yield
        if fit_id := self._fit_ids.get(call.positional[0]):
            self._write_ranking(call, call.name, None, scores, fit=fit_id)

    def record_dataset(self, call: Call) -> Generator[None, Any]:
        matrices = [self._write_matrix(call.arguments.get(name)) for name in ("data", "label")]
        result = yield
        self._datasets.set(call.positional[0] if result is None else result, matrices)

    def record_dataset_subset(self, call: Call) -> Generator[None, Any]:
        dataset, rows = call.positional[:2]
        # LightGBM sorts the rows.
        rows = sorted(rows) if call.name == "subset" else rows
        parents = self._write_dataset(dataset)
        subsets = [parent and self._writer.write_subset(parent, rows) for parent in parents]
        self._datasets.set((yield), subsets)

    def record_booster(self, call: Call) -> Generator[None, Any]:
        parameters, dataset = call.positional[:2]
        package, rounds = estimators.get_package(dataset), call.positional[2]
        settings = estimators.describe_parameters({**dict(parameters), "rounds": rounds})
        features, labels = self._write_dataset(dataset)
        result = yield
        fields: dict[str, Any] = {"features": features, "labels": labels, "settings": settings}
        if call.name == "cv":
            folds = call.arguments.get("folds")
            folds = call.folds or (folds if isinstance(folds, list | tuple) else [])
            row_count = dataset.num_data() if package == "lightgbm" else dataset.num_row()
            is_stopped = call.arguments.get("early_stopping_rounds") or any(
                "earlystop" in name.lower().replace("_", "")
                for name in [
                    *(type(callback).__name__ for callback in call.arguments["callbacks"] or ()),
                    *dict(parameters),
                ]
            )
            fields |= {
                "folds": self._write_folds(folds, range(row_count)),
                "is_cross_validation": True,
                # Early stopping selects one of the round counts.
                "candidate_count": rounds if is_stopped else 1,
            }
        elif estimators.has_stopped_on_evaluation_set(result):
            fields["stopping_sets"] = self._write_stopping_sets(call)
        fields["previous_fit"] = self._fit_ids.get(_find_initial_model(call))
        components = [result] if call.name == "train" else []
        self._write_fit(call, components, name=f"{package}.{call.name}", family=package, **fields)

    def record_statsmodels_fit(self, call: Call) -> Generator[None, Any]:
        model = call.positional[0]
        if getattr(model, "endog", None) is None:
            return
        yield
        data = model.endog if _is_time_series_model(model) else model.exog
        arguments = {name: value for name, value in call.arguments.items() if name != "self"}
        arguments |= {name: getattr(model, name, None) for name in ("order", "seasonal_order")}
        name = type(model).__name__
        self._write_fit(
            call,
            [model],
            name=name,
            family=name,
            settings=name + estimators.describe_parameters(arguments),
            features=self._write_matrix(data),
            labels=self._write_matrix(model.endog),
        )

    def record_statsmodels_prediction(self, call: Call) -> Generator[None, Any]:
        model = getattr(call.positional[0], "model", call.positional[0])
        result = yield
        data = call.design_matrix if call.design_matrix is not None else call.find_argument("exog")
        data = getattr(model, "exog", None) if data is None else data
        self._write_application(
            call,
            "predict",
            type(model).__name__,
            self._fit_ids.get(model),
            None if _is_time_series_model(model) else self._write_matrix(data),
            getattr(result, "predicted_mean", result),
        )

    def _is_traced(self, estimator: object) -> bool:
        """Return whether `estimator` is in scope. Otherwise log its package if it has `fit`."""
        packages = estimators.list_base_packages(estimator)
        is_traced = not MODEL_PACKAGES.isdisjoint(packages)
        if not is_traced and hasattr(estimator, "fit") and hasattr(estimator, "predict"):
            self._log.write_event("library", name=packages[0])
        return is_traced

    def _describe_estimator(self, estimator: object) -> dict[str, Any]:
        return {
            "name": type(estimator).__name__,
            "family": estimators.get_family_name(estimator),
            "settings": estimators.describe_settings(estimator),
        }

    def _write_matrix(self, data: object) -> str | None:
        return None if data is None else self._writer.write_matrix(data)

    def _write_dataset(self, data: object) -> list[str | None]:
        """Return the ids of the features and labels of a Dataset or DMatrix, or of a matrix."""
        return self._datasets.get(data) or [self._write_matrix(data), None]

    def _write_folds(self, folds: Any, data: Any) -> list[list[object]]:
        return [self._writer.write_fold(fit, scored, _count_rows(data)) for fit, scored in folds]

    def _write_stopping_sets(self, call: Call) -> list[str | None]:
        """Return the ids of the evaluation sets that early stopping watched."""
        sets = call.find_argument("eval_set", "evals", "valid_sets", "eval_X", "X_val")
        if sets is None:
            return []
        is_pair = isinstance(sets, tuple) and sets is not call.find_argument("eval_X")
        is_list = isinstance(sets, list | tuple) and not (is_pair and hasattr(sets[0], "shape"))
        entries = list(sets) if is_list else [sets]
        # XGBoost stops on its last evaluation set, and LightGBM on any.
        if "evals" in call.arguments or estimators.get_family_name(call.positional[0]) == "xgboost":
            entries = entries[-1:]
        return [
            self._write_dataset(entry[0] if isinstance(entry, list | tuple) else entry)[0]
            for entry in entries
        ]

    def _write_fit(self, call: Call, components: list[Any], **fields: object) -> str:
        fit_id = f"{self._log.file_stem}-{next(self._fit_numbers)}"
        for component in components:
            self._fit_ids.set(component, fit_id)
        self._log.write_event("fit", location=call.location, id=fit_id, **fields)
        return fit_id

    def _write_estimator_call(
        self,
        call: Call,
        method: str,
        estimator: object,
        features: str | None,
        result: object,
        **fields: object,
    ) -> None:
        """Log an application of `estimator`. A copied or unpickled one is matched by settings."""
        name, fit_id = type(estimator).__name__, self._fit_ids.get(estimator)
        settings = None if fit_id else estimators.describe_settings(estimator)
        self._write_application(
            call, method, name, fit_id, features, result, settings=settings, **fields
        )

    def _write_application(
        self,
        call: Call,
        method: str,
        name: str,
        fit_id: str | None,
        features: str | None,
        result: object,
        **fields: object,
    ) -> None:
        self.prediction_count += method == "predict"
        self._log.write_event(
            "application",
            location=call.location,
            method=method,
            name=name,
            fit=fit_id,
            input=features,
            output=self._write_matrix(result),
            **fields,
        )

    def _write_ranking(
        self, call: Call, name: str, features: str | None, scores: object, **fields: object
    ) -> None:
        self._log.write_event(
            "ranking",
            location=call.location,
            name=name,
            input=features,
            output=self._write_matrix(scores),
            **fields,
        )


def _find_initial_model(call: Call) -> object:
    """Return the booster that a LightGBM or XGBoost fit continues, or None."""
    return call.find_argument("init_model", "xgb_model")


def _count_rows(data: Any) -> int:
    return int(data.shape[0] if hasattr(data, "shape") else len(data))


def _is_time_series_model(model: object) -> bool:
    """Return whether the statsmodels `model` is identified by its target instead of features."""
    return type(model).__module__.startswith("statsmodels.tsa")

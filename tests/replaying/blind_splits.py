"""Pipelines that fit a step on a split table. Most leaks precede a leak-free variant."""

import numpy as np
import pandas as pd
import polars as pl

from replaying.blind_case import CUSTOMERS, FITTED_ON_HELD_OUT, LOOK_AHEAD, SPLIT_PANEL

POLARS_CUSTOMERS = CUSTOMERS.to_polars()
POLARS_PANEL = SPLIT_PANEL.to_polars()
IS_TRAIN = pl.col("split") == "train"
CLOSE = pl.col("close")
INCOME = pl.col("income")
NUMERIC_COLUMNS = ["age", "visits", "tenure"]


def _select_train_rows(df):
    return df[df["split"] == "train"]


def _standardize(values, fit_data):
    return (values - fit_data.mean()) / fit_data.std()


@CUSTOMERS.mark_leaking("scaled", FITTED_ON_HELD_OUT)
def fit_scaler_on_train_and_validation(df):
    return df.assign(scaled=_standardize(df["age"], df.loc[df["split"] != "test", "age"]))


@CUSTOMERS.mark_leaking("scaled", FITTED_ON_HELD_OUT)
def fit_scaler_per_split(df):
    return df.assign(
        scaled=df.groupby("split")["age"].transform(lambda age: _standardize(age, age))
    )


@CUSTOMERS.mark_clean
def fit_scaler_on_train(df):
    return df.assign(scaled=_standardize(df["age"], _select_train_rows(df)["age"]))


@CUSTOMERS.mark_leaking("encoded", FITTED_ON_HELD_OUT)
def encode_leave_one_out_on_all_rows(df):
    labels = df.groupby("city")["churned"]
    return df.assign(encoded=(labels.transform("sum") - df["churned"]) / labels.transform("size"))


def _encode_out_of_fold(df, prior):
    encoded = pd.Series(np.nan, index=df.index)
    fold = (df["customer"] % 3).where(df["split"] == "train", -1)
    for fold_index in (-1, 0, 1, 2):
        labels = df[(fold >= 0) & (fold != fold_index)].groupby("city")["churned"]
        means = (labels.sum() + 10 * prior) / (labels.count() + 10)
        encoded = encoded.mask(fold == fold_index, df["city"].map(means))
    return df.assign(encoded=encoded.fillna(prior))


@CUSTOMERS.mark_leaking("encoded", FITTED_ON_HELD_OUT)
def encode_out_of_fold_with_global_prior(df):
    return _encode_out_of_fold(df, prior=df["churned"].mean())


@CUSTOMERS.mark_clean
def encode_out_of_fold_with_fixed_prior(df):
    return _encode_out_of_fold(df, prior=0.5)


def _select_correlated_columns(df, selection_rows):
    correlations = selection_rows[NUMERIC_COLUMNS].corrwith(selection_rows["churned"]).abs()
    return df[["customer", "split", "churned", *correlations.index[correlations > 0.3]]]


@CUSTOMERS.mark_leaking(None, FITTED_ON_HELD_OUT)
def select_columns_on_all_labels(df):
    return _select_correlated_columns(df, selection_rows=df)


@CUSTOMERS.mark_clean
def select_columns_on_train_labels(df):
    return _select_correlated_columns(df, selection_rows=_select_train_rows(df))


@CUSTOMERS.mark_leaking("code", FITTED_ON_HELD_OUT)
def encode_categories_of_all_rows(df):
    return df.assign(code=df["city"].astype("category").cat.codes)


@CUSTOMERS.mark_clean
def one_hot_encode_train_categories(df):
    cities = sorted(_select_train_rows(df)["city"].dropna().unique())
    return df.assign(**{f"city_{city}": df["city"] == city for city in cities})


def _add_first_component(df, fit_data):
    centre = fit_data[NUMERIC_COLUMNS].mean()
    axis = np.linalg.svd((fit_data[NUMERIC_COLUMNS] - centre).to_numpy(), full_matrices=False).Vh[0]
    return df.assign(component=(df[NUMERIC_COLUMNS] - centre) @ (axis * np.sign(axis[0])))


@CUSTOMERS.mark_leaking("component", FITTED_ON_HELD_OUT)
def fit_pca_on_all_rows(df):
    return _add_first_component(df, fit_data=df)


@CUSTOMERS.mark_clean
def fit_pca_on_train(df):
    return _add_first_component(df, fit_data=_select_train_rows(df))


@CUSTOMERS.mark_clean
def transform_splits_separately(df):
    parts = [part.assign(rate=part["visits"] / part["age"]) for _, part in df.groupby("split")]
    return pd.concat(parts, ignore_index=True)


@POLARS_CUSTOMERS.mark_leaking("filled", FITTED_ON_HELD_OUT)
def impute_with_global_median(df):
    return df.with_columns(filled=INCOME.fill_null(INCOME.median()))


@POLARS_CUSTOMERS.mark_clean
def impute_with_train_median(df):
    return df.with_columns(filled=INCOME.fill_null(INCOME.filter(IS_TRAIN).median()))


@POLARS_CUSTOMERS.mark_leaking("frequency", FITTED_ON_HELD_OUT)
def encode_frequency_on_all_rows(df):
    return df.with_columns(frequency=pl.len().over("city"))


@POLARS_CUSTOMERS.mark_clean
def encode_frequency_on_train(df):
    return df.with_columns(frequency=IS_TRAIN.sum().over("city"))


@POLARS_CUSTOMERS.mark_leaking("capped", FITTED_ON_HELD_OUT, is_rare=True)
def clip_at_global_quantile(df):
    return df.with_columns(capped=INCOME.clip(upper_bound=INCOME.quantile(0.99, "linear")))


@SPLIT_PANEL.mark_leaking("scaled", FITTED_ON_HELD_OUT, secondary_rule=LOOK_AHEAD)
def scale_prices_before_split(df):
    return df.assign(scaled=_standardize(df["close"], df["close"]))


@SPLIT_PANEL.mark_clean
def scale_prices_by_train_period(df):
    return df.assign(scaled=_standardize(df["close"], _select_train_rows(df)["close"]))


def _add_prediction(df):
    train = _select_train_rows(df).dropna(subset=["target"])
    x = np.log(train["close"]) - 4
    slope = (x * train["target"]).sum() / ((x * x).sum() + 1)
    return df.assign(prediction=slope * (np.log(df["close"]) - 4))


@SPLIT_PANEL.mark_leaking("prediction", FITTED_ON_HELD_OUT, secondary_rule=LOOK_AHEAD)
def correct_predictions_by_test_error(df):
    df = _add_prediction(df)
    error = (df["target"] - df["prediction"])[df["split"] == "test"].dropna()
    return df.assign(prediction=df["prediction"] + error.sum() / max(len(error), 1))


@SPLIT_PANEL.mark_clean
def predict_with_model_fitted_on_train(df):
    return _add_prediction(df)


@POLARS_PANEL.mark_leaking("smooth", LOOK_AHEAD, secondary_rule=FITTED_ON_HELD_OUT)
def apply_centred_window_per_split(df):
    return df.with_columns(smooth=CLOSE.rolling_mean(3, center=True).over("ticker", "split"))


@POLARS_PANEL.mark_clean
def scale_trailing_window_by_train_mean(df):
    # A held-out row reads earlier held-out prices, as it would in live use.
    trailing = CLOSE.rolling_mean(3) / CLOSE.filter(IS_TRAIN).mean()
    return df.with_columns(smooth=trailing.over("ticker"))


@POLARS_PANEL.mark_clean
def encode_sector_by_train_labels(df):
    return df.with_columns(encoded=pl.col("target").filter(IS_TRAIN).mean().over("sector"))

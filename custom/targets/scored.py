"""A model's saved predictions, read back, and what the audit and the reports ask of them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from custom.data.variables import is_categorical
from custom.files import read_csv
from custom.metrics.alike import ClassPredictions, Estimate, NumberPredictions, Plain, Predictions, target_bands
from custom.metrics.calibration import judged_events, reliability
from custom.metrics.numbers import correlation
from custom.metrics.scores import classification_intervals, classification_scores, interval, patient_weights
from custom.metrics.subgroups import auroc_within, bands, predictive_values, wilson

_CLASS_SCORES = ("auroc", "sensitivity", "specificity", "accuracy")


class Labelled(NamedTuple):
    """The subjects that have a prediction and a label."""

    table: pd.DataFrame  # with each subject's patient and covariates; `row` is its place in the result files
    labels: np.ndarray  # (N,) class indices
    probabilities: np.ndarray  # (N, classes)
    called: np.ndarray  # (N,) the predicted class indices

    def once_each(self) -> "Labelled":
        """Only each subject's first prediction. Repeated cross-validation adds no subjects to test on."""
        return Labelled(*_first_rows(*self))

    def classes(self) -> np.ndarray:
        """(N,): the groups within which subjects have the same truth."""
        return self.labels

    def to_audit(self, score: Estimate, patients: np.ndarray) -> tuple[Plain, Predictions | None]:
        """The plain `score` as a verdict reads it, and the predictions if they can be compared."""
        fewest = min(len(set(patients[self.labels == k])) for k in range(self.probabilities.shape[1]))
        plain = Plain(score, score.low > 0.5, fewest, ClassPredictions.span)
        return plain, ClassPredictions(self.labels, self.probabilities, patients) if len(set(self.labels)) > 1 else None

    def of_group(self, rows: np.ndarray) -> dict[str, Any]:
        """The `counts` by class, the scores and their `intervals` for the subjects at `rows`."""
        labels, probabilities, called = self.labels[rows], self.probabilities[rows], self.called[rows]
        scores = classification_scores(labels, probabilities, called)
        intervals = classification_intervals(labels, probabilities, self.table["patient"][rows].tolist(), called)
        counts, right = np.bincount(labels, minlength=probabilities.shape[1]), labels == called
        # Resampling three right answers gives "1 to 1". Such an interval is dropped, or widened where it is of a share.
        intervals = {name: _if_wide(intervals[name]) for name in _CLASS_SCORES}
        shares = {"sensitivity": right[labels == 1], "specificity": right[labels == 0]} if len(counts) == 2 else {}
        for name, answers in (shares | {"accuracy": right}).items():
            low, high = wilson(answers)
            intervals[name] = [np.fmin(low, intervals[name][0]), np.fmax(high, intervals[name][1])]
        return {"counts": counts.tolist(), **{name: scores[name] for name in _CLASS_SCORES}, "intervals": intervals}

    def of_part(self, rows: np.ndarray, outputs: np.ndarray) -> dict[str, Any]:
        """The scores of a part of the network, which gave `outputs` (n, classes) for the subjects at `rows`."""
        if len(set(labels := self.labels[rows])) < 2:
            return dict.fromkeys(("auroc", "interval", "accuracy", "accuracy_interval"))
        scores = classification_scores(labels, probabilities := softmax(outputs, axis=1))
        intervals = classification_intervals(labels, probabilities, self.table["patient"][rows].tolist())
        return _part_scores(("auroc", "accuracy"), scores, intervals)

    def within_strata(self, columns: pd.DataFrame) -> list[dict[str, Any]]:
        """The AUROC over pairs that share a stratum of each column, and of all at once. Numbers form three bands."""
        table, labels, probabilities, _ = self
        strata = pd.DataFrame({n: v if is_categorical(v) else bands(v) for n, v in columns.items() if v.nunique() > 1})
        names, rows = list(strata), []
        for chosen in [[name] for name in names] + [names] * (len(names) > 1):
            groups = [g for g in strata.groupby(chosen, observed=True).indices.values() if len(set(labels[g])) > 1]
            if groups:
                auroc, ends = auroc_within(labels, probabilities, groups, table["patient"].tolist())
                counts = {"strata": len(groups), "subjects": sum(map(len, groups))}
                rows.append({"within": ", ".join(chosen), **counts, "auroc": auroc, "interval": ends})
        return rows

    def worth_of_calls(self, names: list[str]) -> dict[str, Any]:
        """The predictive values of the classes `names`, and how honest the probabilities are."""
        table, labels, probabilities, called = self
        truth, probability = judged_events(labels, probabilities)
        stated, observed, sizes = reliability(truth, probability).T
        return {
            "patients": {name: int(table.loc[labels == k, "patient"].nunique()) for k, name in enumerate(names)},
            "predictive_values": {
                names[k]: predictive_values(labels == k, called == k) for k in range(len(names) == 2, len(names))
            },
            "brier": float(np.mean((probability - truth) ** 2)),
            "calibration_error": float(np.average(abs(stated - observed), weights=sizes)),
        }


class Measured(NamedTuple):
    """The subjects that have a prediction and a numeric target. The methods are those of `Labelled`."""

    table: pd.DataFrame
    target: np.ndarray  # (N,)
    predicted: np.ndarray  # (N,)

    def once_each(self) -> "Measured":
        return Measured(*_first_rows(*self))

    def classes(self) -> np.ndarray:
        return target_bands(self.target)

    def to_audit(self, score: Estimate, patients: np.ndarray) -> tuple[Plain, Predictions | None]:
        found = NumberPredictions(self.target, self.predicted, patients)
        return Plain(score, found.lead.low > 0, found.fewest, found.span, found.guessing), found

    def of_group(self, rows: np.ndarray) -> dict[str, Any]:
        """The scores are the mean error, and the `bias`: by how much the predictions are too high on average."""
        differences, shares = (self.predicted - self.target)[rows], self._shares(rows)
        errors = {"mae": abs(differences), "bias": differences}
        return {
            "counts": [len(rows)],
            **{name: float(values.mean()) for name, values in errors.items()},
            "intervals": {name: _if_wide(interval(shares[1:] @ values)) for name, values in errors.items()},
        }

    def of_part(self, rows: np.ndarray, outputs: np.ndarray) -> dict[str, Any]:
        """The `outputs` (n, 1) are in the target's unit."""
        if not len(rows):
            return dict.fromkeys(("mae", "interval", "correlation", "correlation_interval"))
        truth, predicted, shares = self.target[rows], outputs[:, 0], self._shares(rows)
        values = {"mae": shares @ abs(predicted - truth), "correlation": correlation(shares, truth, predicted)}
        scores, intervals = {k: float(v[0]) for k, v in values.items()}, {k: interval(v[1:]) for k, v in values.items()}
        return _part_scores(("mae", "correlation"), scores, intervals)

    def within_strata(self, columns: pd.DataFrame) -> list[dict[str, Any]]:
        """None: an error is the same in any company, so the subgroups say it all."""
        return []

    def worth_of_calls(self, names: list[str]) -> dict[str, Any]:
        """Nothing, since no class is called."""
        return {}

    def _shares(self, rows: np.ndarray) -> np.ndarray:
        """(1 + resamples, n): each subject's share of the cohort, and then of each resample of its patients."""
        weights = np.vstack([np.ones(len(rows)), patient_weights(self.table["patient"][rows])])
        return weights / weights.sum(1, keepdims=True)


Scored = Labelled | Measured


def read_predictions(folder: Path) -> tuple[pd.DataFrame, list[str]]:
    """`predictions.csv` joined with `cohort.csv`, and the class names."""
    table, cohort = read_csv(folder / "predictions.csv"), read_csv(folder / "cohort.csv")
    names = [column.removeprefix("p_") for column in table if column.startswith("p_")]
    table["row"] = range(len(table))
    table = table.merge(cohort[["subject", *cohort.columns.difference(table.columns)]], on="subject", how="left")
    return table, names


def read_labelled(folder: Path) -> Labelled:
    table, names = read_predictions(folder)
    index = {name.casefold(): number for number, name in enumerate(names)}
    known = table["label"].astype(object).fillna("").astype(str).str.casefold().isin(index)
    table = table[known & table["prediction"].notna()].reset_index(drop=True)
    labels, called = (np.array([index[name.casefold()] for name in table[key]], int) for key in ("label", "prediction"))
    return Labelled(table, labels, table[[f"p_{name}" for name in names]].to_numpy(float), called)


def read_measured(folder: Path) -> Measured:
    table = read_predictions(folder)[0]
    values = table.reindex(columns=["target", "prediction"]).to_numpy(float)
    known = np.isfinite(values).all(1)
    return Measured(table[known].reset_index(drop=True), *values[known].T)


def _first_rows(table: pd.DataFrame, *arrays: np.ndarray) -> list[Any]:
    first = ~table["subject"].duplicated().to_numpy()
    return [table[first].reset_index(drop=True), *(array[first] for array in arrays)]


def _part_scores(names: tuple[str, str], scores: dict[str, float], intervals: dict[str, Any]) -> dict[str, Any]:
    main, other = names
    return {
        main: scores[main],
        "interval": intervals[main],
        other: scores[other],
        f"{other}_interval": intervals[other],
    }


def _if_wide(ends: list[float]) -> list[float]:
    return ends if ends[0] < ends[1] else [np.nan, np.nan]

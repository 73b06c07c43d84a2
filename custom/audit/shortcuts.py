"""How much of a model's score is left among subjects who are alike in the recorded variables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from custom.data.subject import Subject
from custom.data.variables import CONFOUNDER, UNDECIDED, Variables
from custom.metrics.alike import Comparison, Predictions, auroc_alone, share_explained
from custom.metrics.associations import Grouping, Search

Names = tuple[str, ...]  # one variable, or two that act together

_MOST_LISTED = 20  # undecided columns that get figures of their own
_PATIENTS_PER_GROUP = 4  # in the rarest class


class Examined(NamedTuple):
    """The comparisons on which a verdict rests."""

    confounders: list[str]  # those that vary
    undecided: list[str]
    headline: Comparison | None = None  # alike in all confounders
    widened: Comparison | None = None  # alike in the undecided columns too, if any goes with the label or the outputs
    each: tuple[tuple[Names, Comparison, float], ...] = ()  # with the share of the outputs that it explains


def examine(predictions: Predictions, search: Search, variables: Variables) -> Examined:
    """Compare the plain score with that among subjects alike in all confounders, in all columns, and in each."""
    confounders, undecided = _by_role(search, variables)
    groupings = _groupings(predictions, search, confounders, confounders)
    headline = predictions.compare(search.design(groupings)) if confounders else None
    widened, found = None, [grouping.names for grouping in groupings]
    if undecided:
        groupings = _groupings(predictions, search, confounders + undecided, confounders)
        if telling := [grouping.names for grouping in groupings if set(grouping.names) & set(undecided)]:
            widened = predictions.compare(search.design(groupings))
            # Of two columns that say the same, the search takes one. The user must decide on both.
            linked = search.linked(undecided, predictions.truth)
            linked += search.linked(undecided, predictions.outputs, predictions.given)
            found += telling + [(name,) for name in linked[:_MOST_LISTED]]
    each = []
    for names in dict.fromkeys([*((name,) for name in confounders), *found]):
        design = search.design(_groupings(predictions, search, names) or [search.plainest(name) for name in names])
        each.append((names, predictions.compare(design), share_explained(predictions, design)))
    return Examined(confounders, undecided, headline, widened, tuple(each))


def _by_role(search: Search, variables: Variables) -> tuple[list[str], list[str]]:
    """The confounders and the undecided columns that vary among the subjects searched."""
    confounders, undecided = ([n for n in search.names if variables.roles[n] == r] for r in (CONFOUNDER, UNDECIDED))
    return confounders, undecided


def predict_label(variables: Variables, cohort: Sequence[Subject]) -> dict[Names, float]:
    """Before any model: the variables and pairs that go with the label, each with its AUROC, the highest first."""
    subjects = [subject for subject in cohort if "label" in subject]
    labels = pd.factorize(np.array([subject["label"].casefold() for subject in subjects]))[0]
    if not labels.any():
        return {}
    search = Search(variables.table.reindex([s["subject"] for s in subjects]), [s["patient"] for s in subjects])
    confounders, undecided = _by_role(search, variables)
    names, truth = confounders + undecided, np.eye(labels.max() + 1)[labels]
    found: list[Names] = [(name,) for name in search.linked(names, truth)[:_MOST_LISTED]]
    found += [grouping.names for grouping in search.choose(names, truth) if len(grouping.names) > 1]
    scores = {
        chosen: auroc_alone(search.design(search.choose(chosen, truth)), labels, search.patients) for chosen in found
    }
    return dict(sorted(scores.items(), key=lambda item: -item[1]))


def _groupings(
    predictions: Predictions, search: Search, names: Sequence[str], anyway: Sequence[str] = ()
) -> list[Grouping]:
    """The groupings of `names` that go with the label, or with the outputs where the label is the same.

    No other can move the score. Those in `anyway` join them as far as the cohort is large enough to match on them.
    """
    chosen = search.choose(names, predictions.truth)
    chosen = search.choose(names, predictions.outputs, chosen, predictions.given)
    room = predictions.fewest / _PATIENTS_PER_GROUP - sum(grouping.freedom for grouping in chosen)
    others = [search.plainest(name) for name in anyway if all((name,) != grouping.names for grouping in chosen)]
    for grouping in sorted(others, key=lambda grouping: grouping.freedom):
        if (room := room - max(grouping.freedom, 1)) >= 0:
            chosen.append(grouping)
    return chosen

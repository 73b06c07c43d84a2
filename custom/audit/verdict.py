"""The verdict that follows from the audit's comparisons, and its grounds in words."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

from custom.audit.shortcuts import Examined, Names
from custom.data.variables import MISSING_VIEWS
from custom.metrics.alike import Comparison, Estimate, Plain
from custom.metrics.associations import MOST_PAIRED

ENOUGH = 10  # patients in each class
CLEAN = "no shortcut found"
# Falls, as shares of the way from guessing to a perfect score. They are 0.04 and 0.1 of AUROC.
_MATTERS, _LARGE = 0.08, 0.2
_FOLLOWED = 0.1  # of the outputs' variance
_NAMED = 6


class _Standing(Enum):
    CLEAR = auto()
    FALLS = auto()
    UNSURE = auto()
    INSEPARABLE = auto()


def judge(plain: Plain, examined: Examined) -> dict[str, Any]:
    """The `verdict`, a `summary` of its grounds, further `findings`, and the variables `flagged` and `to_decide`."""
    confounders, undecided, headline, widened, each = examined
    first, second = _standing(headline, plain), _standing(widened, plain)
    sentences = [_plain_sentence(plain)]
    if headline:
        sentences.append(_alike_sentence(headline, plain, f"alike in {listed(confounders)}"))
    flagged: list[Names] = []
    to_decide: list[Names] = []
    if plain.fewest < ENOUGH and not (plain.beats_guessing and first is _Standing.FALLS):
        verdict = "too few cases to tell"
        who = "The rarest class has" if plain.guessing is None else "There are"
        sentences = [sentences[0], f"{who} only {plain.fewest} scored patients, and the audit needs {ENOUGH}."]
    elif not plain.beats_guessing:
        verdict = "not shown to beat chance"
        sentences.insert(1, "Guessing could do as well.")
    elif headline and first is not _Standing.CLEAR:
        verdict = "shortcut likely" if first is _Standing.FALLS else "shortcut possible"
        flagged = _to_blame(headline, plain, [row for row in each if set(row[0]) <= set(confounders)])
        sentences.append(_conclusion(headline, plain, listed(flagged or confounders)))
    elif widened and second is not _Standing.CLEAR:
        verdict, rows = "shortcut possible", [row for row in each if set(row[0]) & set(undecided)]
        to_decide = _to_blame(widened, plain, rows) or [row[0] for row in rows]
        names = [name for name in _apart(to_decide) if name in undecided]
        sentences += [
            _alike_sentence(widened, plain, f"{'also ' * bool(headline)}alike in {listed(names)}"),
            _conclusion(widened, plain, listed(to_decide)),
            f"Name {listed(names)} in --confounders, or in --diagnostic if part of the diagnosis.",
        ]
    elif not confounders and not undecided:
        verdict = "not checked for shortcuts"
        sentences.append("That beats chance, but neither the table nor the files give a variable that varies.")
    else:
        verdict = CLEAN
        if headline:
            sentences.append("So the score owes little or nothing to these confounders.")
        if undecided:
            opening = "The same holds for" if headline else "It owes little or nothing to"
            sentences.append(f"{opening} {listed(undecided)}.")
        sentences.append("No other variable was examined.")
    return {
        "verdict": verdict,
        "summary": " ".join(sentences),
        "findings": _findings(examined, plain) if verdict == CLEAN else [],
        "flagged": _apart(flagged),
        "to_decide": [name for name in _apart(to_decide) if name in undecided],
    }


def listed(variables: Sequence[str | Names]) -> str:
    """Variables, or pairs of them, as words in a sentence."""
    words = [in_words(names) for names in variables]
    *others, last = words if len(words) <= _NAMED else [*words[: _NAMED - 1], f"{len(words) - _NAMED + 1} more"]
    return f"{', '.join(others)} and {last}" if others else last


def in_words(names: str | Names) -> str:
    parts = [names] if isinstance(names, str) else names
    return " together with ".join("the missing views" if name == MISSING_VIEWS else name for name in parts)


def _standing(comparison: Comparison | None, plain: Plain) -> _Standing:
    if comparison is None:
        return _Standing.CLEAR
    if comparison.inseparable:
        return _Standing.INSEPARABLE
    if comparison.fall.value >= _MATTERS * plain.span and comparison.fall.low > 0:
        return _Standing.FALLS
    # To pass, a large fall must be excluded. It is not enough that none was shown.
    passes = comparison.fall.high < _LARGE * plain.span and comparison.lead.low > 0
    return _Standing.CLEAR if passes else _Standing.UNSURE


def _to_blame(together: Comparison, plain: Plain, rows: Sequence[tuple[Names, Comparison, float]]) -> list[Names]:
    """The variables that alone could cause much of the fall, the worst first. A pair counts if neither alone does."""

    def worst_fall(comparison: Comparison) -> float:
        return plain.span if comparison.inseparable else comparison.fall.high

    least = max(min(worst_fall(together) / 2, _LARGE * plain.span), _MATTERS * plain.span / 2)
    found = [names for names, one, _ in sorted(rows, key=lambda row: -worst_fall(row[1])) if worst_fall(one) >= least]
    return [names for names in found if len(names) == 1 or not any((name,) in found for name in names)]


def _plain_sentence(plain: Plain) -> str:
    if math.isnan(plain.score.value):
        return "The scored subjects are all of one class, so there is no AUROC."
    if plain.guessing is None:
        return f"The AUROC is {_figure(plain.score, '95% interval ')}."
    error = _figure(plain.score, "95% interval ", "#.3g")
    return f"The mean error is {error}, against {plain.guessing:#.3g} for always answering the median."


def _alike_sentence(comparison: Comparison, plain: Plain, alike: str) -> str:
    if comparison.inseparable:
        return f"Hardly any subjects who are {alike} differ in {'class' if plain.guessing is None else 'the target'}."
    value, low, high = comparison.fall
    change = _figure(comparison.fall if value >= 0 else Estimate(-value, -high, -low))
    if plain.guessing is None:
        word = "fall" if value >= 0 else "rise"
        return f"Among subjects {alike} it is {_figure(comparison.alike)}, a {word} of {change}."
    effect = f"add {change} to" if value >= 0 else f"take {change} from"
    return (
        f"Among subjects {alike} it is {_figure(comparison.alike, style='#.3g')}, against {comparison.alone:#.3g} "
        f"without the scan. Such variables {effect} the correlation between prediction and target."
    )


def _conclusion(comparison: Comparison, plain: Plain, names: str) -> str:
    standing, outcome = _standing(comparison, plain), "the disease" if plain.guessing is None else "the target"
    if standing is _Standing.INSEPARABLE:
        return f"So this cohort cannot tell whether the model reads {outcome} or {names}."
    if standing is _Standing.FALLS:
        return f"So part of the score{'' if comparison.lead.low > 0 else ', and perhaps all,'} comes from {names}."
    if comparison.lead.low > 0:
        return f"The interval is too wide to exclude that much of the score comes from {names}."
    return f"So the scan is not shown to add anything to {names}."


def _findings(examined: Examined, plain: Plain) -> list[str]:
    """What a reader should know although the model passed."""
    findings, alike = [], "of one class" if plain.guessing is None else "with the same target"
    if followed := [names for names, _, share in examined.each if share >= _FOLLOWED and len(names) == 1]:
        findings.append(
            f"Among subjects {alike}, the model's outputs differ by {listed(followed)}. That does not raise the score "
            "here, but it could change it in another cohort."
        )
    if len(examined.confounders) + len(examined.undecided) > MOST_PAIRED:
        findings.append(f"Every variable was examined alone, but only the first {MOST_PAIRED} in pairs.")
    return findings


def _figure(estimate: Estimate, title: str = "", style: str = "z.3f") -> str:
    value, low, high = (f"{number:{style}}".removesuffix(".") for number in estimate)
    return value if "nan" in (low, high) else f"{value} ({title}{low} to {high})"


def _apart(variables: Sequence[Names]) -> list[str]:
    return list(dict.fromkeys(name for names in variables for name in names))

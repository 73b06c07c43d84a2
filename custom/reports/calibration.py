"""What a report says of declined subjects, and of what was fitted after training."""

import pandas as pd

from custom.reports.page import LISTED, Page

_FEW = 10  # cases of a class


def declined_subjects(page: Page) -> None:
    """Who got no answer, and why."""
    if reasons := page.metrics.get("undiagnosed"):
        page.warning(f"The model gives no answer for {len(reasons)} of the subjects. predictions.csv says why.")
        table = pd.DataFrame(reasons.items(), columns=["Subject", "Reason"])
        page.table(table[:LISTED], behind="The declined subjects")


def class_calibration(page: Page) -> None:
    """On whom a classifier's probabilities, candidates and threshold were fitted, and what came of it."""
    if "calibration" not in page.metrics:
        page.text("The probabilities are the network's own, and the likeliest class is called.")
        return
    fits, names = pd.DataFrame(page.metrics["calibration"]), page.metrics["classes"]["names"]
    fewest, required = int(fits["rarest_cases"].min()), fits["required_sensitivity"].max()
    if fewest:
        page.text(f"The probabilities and the candidates were fitted on {fitted_on(page)}, at the cohort's prevalence.")
    else:
        page.note(
            "Of some or all classes, no subject was held out of training. So the probabilities may be too sure, and "
            "no class is excluded from anyone's candidates. Train with --inner_validation 0.2 to fit both."
        )
    if 0 < fewest < _FEW:
        page.warning(f"The calibration rests on only {fewest} cases of the rarest class, so it is unsure.")
    if fewest and page.metrics["about"]["part"] == "validation" and not _cross_fitted(page):
        page.note("They were fitted on the very subjects scored here, so the figures below are too hopeful.")
    if required:
        page.text(f"The threshold was set for a sensitivity of {required:g} on the validation subjects.")
        if fewest * (1 - required) < required - 1e-9:
            page.warning("The validation cases are too few to vouch for that sensitivity: expect less on new ones.")
    else:
        page.text(
            "Where the classes are about equally common, the likeliest is called; otherwise the one whose "
            "probability is the largest multiple of its prevalence, which weighs sensitivity and specificity equally."
        )
    columns = {"fold": "Fold", "validation_subjects": "Subjects", "temperature": "Temperature"}
    if len(names) == 2:
        columns |= {"prevalence": f"Prevalence of “{names[1]}”", "threshold": "Threshold"}
    page.table(fits.astype({"validation_subjects": int}).filter(columns).rename(columns=columns))


def fitted_on(page: Page) -> str:
    """The subjects whose predictions calibrated the model."""
    return (
        "the training subjects, each predicted by a fit without them" if _cross_fitted(page) else "validation subjects"
    )


def _cross_fitted(page: Page) -> bool:
    return all(fit.get("cross_fitted") for fit in page.metrics["calibration"])

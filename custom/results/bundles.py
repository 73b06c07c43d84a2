"""What each classifier writes beside its predictions. Saved configs name these, so the parts are free to change."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from custom.data.datasets import SubjectDataset
from custom.results.alignments import Alignments
from custom.results.cines import CineResults
from custom.results.classification import ClassifierResults
from custom.results.declining import Check, another_kind_of_scan, doubted_on_reading, no_heartbeat, prepared_otherwise
from custom.results.explanations import MedIDLExplanations
from custom.results.segmentation import HeartResults
from custom.results.why import DiagnosisResults, unfamiliar_heart, unlike_training_hearts
from custom.targets import NumberTarget, Target


def movid_results(target: Target, views: Sequence[str], signs: Sequence[str] = ()) -> ClassifierResults:
    extras = [CineResults(views, target, signs), HeartResults()]
    if isinstance(target, NumberTarget):
        return ClassifierResults(target, ["disease", "view"], extras, [no_heartbeat, unlike_training_hearts])
    extras.append(DiagnosisResults(target, signs))
    checks: list[Check] = [no_heartbeat, partial(unfamiliar_heart, target, signs)]
    return ClassifierResults(target, ["disease", "view"], extras, checks)


def medidl_results(
    network: Any, inputs: Mapping[str, Any], target: Target, explain: int | None, saliency: str, atlas: str | None
) -> ClassifierResults:
    explanations = MedIDLExplanations(network, inputs, target, explain, saliency, atlas)
    extras = [Alignments(), explanations] if hasattr(network, "control_mean") else [Alignments()]
    reasons = network.familiarity.profile.reasons if getattr(network, "familiarity", None) else []
    checks: list[Check] = [doubted_on_reading, partial(prepared_otherwise, reasons), another_kind_of_scan]
    return ClassifierResults(target, network.embeddings, extras, checks=checks)


def note_registrations(results: ClassifierResults, *datasets: SubjectDataset) -> None:
    """Also show how subjects that are not scored were registered: a bad fit harms training too."""
    for extra in results.extras:
        if isinstance(extra, Alignments):
            extra.include(*datasets)

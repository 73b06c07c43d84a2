"""What each classifier writes beside its predictions. Saved configs name these, so the parts are free to change."""

from collections.abc import Mapping, Sequence
from typing import Any

from custom.data.classes import Classes
from custom.data.datasets import SubjectDataset
from custom.results.alignments import Alignments
from custom.results.cines import CineResults
from custom.results.classification import ClassifierResults
from custom.results.explanations import MedIDLExplanations


def movid_results(classes: Classes, views: Sequence[str]) -> ClassifierResults:
    return ClassifierResults(classes, ["disease", "view"], [CineResults(views, classes["names"])])


def medidl_results(
    network: Any, inputs: Mapping[str, Any], classes: Classes, explain: int | None, saliency: str, atlas: str | None
) -> ClassifierResults:
    explanations = MedIDLExplanations(network, inputs, classes, explain, saliency, atlas)
    extras = [Alignments(), explanations] if hasattr(network, "control_mean") else [Alignments()]
    return ClassifierResults(classes, network.embeddings, extras)


def note_registrations(results: ClassifierResults, *datasets: SubjectDataset) -> None:
    """Also show how subjects that are not scored were registered: a bad fit harms training too."""
    for extra in results.extras:
        if isinstance(extra, Alignments):
            extra.include(*datasets)

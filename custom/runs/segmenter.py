"""A segmentation bundle opened inside another bundle's run, so that both outline a study in the same way."""

from pathlib import Path
from typing import Any

from custom.data.outlines import known_views, of_trained_views
from custom.data.subject import Subject
from custom.errors import InputError
from custom.files import read_json
from custom.results.collecting import samples_of
from custom.results.outlined import Outlined, with_base_settled
from custom.runs.in_process import open_bundle
from custom.shipped import SEGMENTATION
from custom.weights.storage import WEIGHTS


def find_segmenter(name: str | None) -> str:
    """The folder that the setting `segmenter` names; by default the starter's."""
    bundle = Path(str(name or SEGMENTATION)).expanduser()
    metadata = bundle / "configs" / "metadata.json"
    if not (metadata.is_file() and read_json(metadata).get("task") == SEGMENTATION.name):
        raise InputError(f"segmenter: {bundle} is no segmentation bundle. Give the output_dir of train segmentation.")
    if not (bundle / WEIGHTS).is_file():
        raise InputError(f"segmenter: {bundle} has no weights yet. Finish its training first.")
    return str(bundle)


def views_of(bundle: str) -> list[str]:
    """The views that a segmentation bundle outlines."""
    config = read_json(Path(bundle) / "configs" / "inference.json")
    return known_views(config.get("trained_views", ["sax"]), bool(config.get("long_axes")))


class Segmenter:
    """Runs the reading, the network and the post-processing of a bundle's `inference.json`, and writes nothing."""

    def __init__(self, bundle: str, device: str, precision: str) -> None:
        self.job = open_bundle(Path(bundle), "inference.json", subjects=[], device=device, precision=precision)
        self.job.take("steps", ["load_weights"])
        self.loader = self.job.get("dataloader")

    def outline(self, subject: Subject) -> list[Outlined]:
        """The masks that `segment` would draw. Raises the `InputError` that it would list for the subject."""
        stream, evaluator, results = map(self.job.get, ("dataset", "evaluator", "results"))
        stream.narrow(of_trained_views([subject], self.job.get("known_views"), self.job.get("views")))
        outlined: list[Any] = []
        for sample in stream.samples[0]:
            evaluator.data_loader, evaluator.state.epoch_length = [self.loader.collate_fn([sample])], 1
            evaluator.run()
            outlined += map(results.outlined, samples_of(evaluator))
        return with_base_settled(outlined, subject)

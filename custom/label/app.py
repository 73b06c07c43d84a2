"""The MONAI Label app. It serves any trained bundle of the four by running that bundle's own configs."""

import json
from pathlib import Path
from typing import Any

from monailabel.interfaces.app import MONAILabelApp

from custom import __version__
from custom.errors import InputError
from custom.files import read_json
from custom.heart.structures import STRUCTURES
from custom.label.datastore import FINAL, CineDatastore
from custom.label.segmenter import Segmenter
from custom.label.strategies import InOrder, LeastSure
from custom.label.studies import Studies, study_of_file
from custom.label.tasks import FineTune, Predict, Segment
from custom.shipped import SEGMENTATION


class CardiacApp(MONAILabelApp):
    """`conf["bundles"]` maps names to folders, as JSON. The first segmenter drafts the cines and ranks the studies."""

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.folder = Path(app_dir).parent
        self.bundles = {name: Path(folder) for name, folder in json.loads(conf["bundles"]).items()}
        self.metadata = {name: read_json(bundle / "configs" / "metadata.json") for name, bundle in self.bundles.items()}
        self.segmenters = {
            name: Segmenter(name, bundle, self.folder)
            for name, bundle in self.bundles.items()
            if self.metadata[name].get("task") == SEGMENTATION.name
        }
        if not self.segmenters:
            raise InputError(f"The bundle called {SEGMENTATION.name} is no segmenter. Rename its folder.")
        self.segmenter = next(iter(self.segmenters.values()))
        description = "Cardiac outlines, measurements and classifiers. Research software, not a medical device."
        super().__init__(app_dir, studies, conf, "clinical-bundles", description, __version__, list(STRUCTURES))

    def init_datastore(self) -> CineDatastore:
        return CineDatastore(Studies(Path(self.studies), self.folder), self.segmenter)

    def init_infers(self) -> dict[str, Any]:
        return {
            name: Segment(self.segmenters[name], self.datastore(), self.metadata[name]["description"])
            if name in self.segmenters
            else Predict(bundle, self.metadata[name])
            for name, bundle in self.bundles.items()
        }

    def init_trainers(self) -> dict[str, Any]:
        return {name: FineTune(segmenter) for name, segmenter in self.segmenters.items()}

    def init_strategies(self) -> dict[str, Any]:
        return {"uncertainty": LeastSure(self.segmenter), "in_order": InOrder(self.segmenter)}

    def infer(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        """Give the task the whole study. The base class would give it one file, without the other views and frames."""
        model, image, store = request.get("model"), str(request.get("image")), self.datastore()
        if model not in self._infers:
            raise InputError(f"There is no model {model!r}. The models are {', '.join(self._infers)}.")
        stored = image in store.studies.images or not Path(image).is_absolute()
        study, frame = store.studies.find(image) if stored else (study_of_file(image), None)
        file, answer = self._infers[model](request | {"study": study, "frame": frame, "stored": stored})
        tag = request.get("label_tag", "original")
        # Only what a person submits is final.
        if file and stored and request.get("save_label") and tag != FINAL:
            store.save_label(image, file, tag, {"model": model, "params": answer})
        return {"label": file, "tag": tag, "file": file, "params": answer}

    def on_save_label(self, image_id: str, label_id: str) -> dict[str, Any]:
        store = self.datastore()
        return store.save_results(store.studies.find(image_id)[0])

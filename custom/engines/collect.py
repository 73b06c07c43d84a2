"""Hands an evaluator's outputs to a bundle's results."""

from ignite.engine import Engine, Events

from custom.data.datasets import SubjectStream
from custom.engines.validation import samples_of
from custom.errors import InputError
from custom.results.base import Results
from custom.runs.folder import RunFolder


class CollectResults:
    """Adds each sample to `results`, and saves them at the end. A sample's `InputError` joins the stream's errors."""

    def __init__(self, results: Results, dataset: SubjectStream, folder: RunFolder) -> None:
        self.results, self.dataset, self.folder = results, dataset, folder
        self.subjects = {subject["subject"]: subject for subject in dataset.data}

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._add)
        engine.add_event_handler(Events.COMPLETED, self._save)

    def _add(self, engine: Engine) -> None:
        for sample in samples_of(engine):
            try:
                self.results.add(self.subjects[sample["subject"]], sample, self.folder.path)
            except InputError as error:
                self.dataset.errors[sample["subject"]] = str(error)

    def _save(self) -> None:
        if len(self.dataset.errors) < len(self.subjects):
            self.results.save(self.folder.path)

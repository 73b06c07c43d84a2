"""Datasets that turn subjects into samples: first the cached preprocessing, then a seeded augmentation."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import Dataset
from monai.transforms import Randomizable
from torch.utils.data import IterableDataset
from tqdm import tqdm

from custom.data.cache import SampleCache
from custom.data.remarks import collecting, remark
from custom.data.samplers import Draw
from custom.errors import InputError, noting_failure

Sample = dict[str, Any]

# Preprocessing never sees these, so no label can steer a crop, and folds share one cache.
_WITHHELD = {
    "label",
    "patient",
    "covariates",
    "target_column",
    "split",
    "fold",
    "synthetic",
    "accession",
    "series",
    "notes",
    "uncertain",
}
# A run that is going to fail reads on for this long, to list its other problems.
_PATIENCE_SECONDS = 60


class SubjectDataset(Dataset):
    """A sample holds `subject` and the keys that the transforms made, except those that start with `_`.

    Args:
        data: the subjects.
        preprocessing: deterministic; reads the scans and adds tensors or plain data.
        transform: targets and augmentation; also sees labels and covariates, and may return a list of samples.
        cache_dir: where the results of `preprocessing` are kept; nowhere if not given.
        seed: with a draw's epoch and position, seeds `transform`.
    """

    def __init__(
        self,
        data: Sequence[Any],
        preprocessing: Callable,
        transform: Callable | None = None,
        cache_dir: str | Path | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(data)
        self.preprocessing, self.on_draw, self.seed = preprocessing, transform, seed
        self.cache = SampleCache(cache_dir, preprocessing) if cache_dir else None
        self._notes: dict[str, list[str]] = {}

    def prepared(self, index: int) -> Sample:
        """The subject with what `preprocessing` adds."""
        subject = self.data[index]
        if "error" in subject:
            raise InputError(subject["error"])
        # MONAI Label's items have no scans, and their `label` is a mask's path.
        inputs = {key: value for key, value in subject.items() if key not in _WITHHELD or "scans" not in subject}

        def make() -> Sample:
            with collecting() as remarks:
                made = _added(self.preprocessing(dict(inputs)), inputs)
            return made | {"_remarks": remarks}

        made = dict(self.cache.fetch(inputs, make) if self.cache else make())
        notes = [note for note in dict.fromkeys(made.pop("_remarks")) if note not in subject.get("notes", [])]
        if notes and _name(subject) not in self._notes:
            self._notes[_name(subject)] = notes
            for note in notes:
                remark(f"{_name(subject)}, {note}")
        return {**subject, **made, "notes": self.notes_of(subject)}

    def notes_of(self, subject: Sample) -> list[str]:
        """What was repaired or assumed in finding a subject, and in reading it if it has been read."""
        return [*subject.get("notes", []), *self._notes.get(_name(subject), [])]

    def __getitem__(self, address: Any) -> Sample | list[Sample]:
        draw = address if isinstance(address, Draw) else Draw(address, 0, address)
        subject, made = self.data[draw.item], self.prepared(draw.item)
        if isinstance(self.on_draw, Randomizable):
            entropy = np.random.SeedSequence((self.seed, draw.epoch, draw.position))
            self.on_draw.set_random_state(seed=int(entropy.generate_state(1)[0]))
        # Not `if self.on_draw`: asking a Compose for its length reseeds its transforms.
        result = made if self.on_draw is None else self.on_draw(made)

        def sample(item: Sample) -> Sample:
            added = _added(item, subject).items()
            public = {key: value for key, value in added if key != "notes" and not key.startswith("_")}
            return {**public, "subject": _name(subject)}

        return [sample(item) for item in result] if isinstance(result, list) else sample(result)


class SubjectStream(IterableDataset):
    """The samples of each subject in turn; `last` marks its last. One that cannot be read is noted in `errors`."""

    def __init__(
        self,
        data: Sequence[Any],
        preprocessing: Callable,
        transform: Callable | None = None,
        cache_dir: str | Path | None = None,
    ) -> None:
        self.data = data
        self.samples = SubjectDataset(data, preprocessing, transform, cache_dir)
        self.errors: dict[str, str] = {}

    def prepared(self, index: int) -> Sample:
        return self.samples.prepared(index)

    def narrow(self, subjects: Sequence[Any]) -> None:
        self.data = self.samples.data = subjects

    def __iter__(self) -> Iterator[Sample]:
        for index, subject in enumerate(tqdm(self.data, "Predicting", unit="subject", leave=False, disable=None)):
            samples = []
            with noting_failure(_name(subject), self.errors):
                result = self.samples[index]
                samples = result if isinstance(result, list) else [result]
            yield from (sample | {"last": sample is samples[-1]} for sample in samples)


def check_cohort(dataset: SubjectDataset) -> None:
    """If a leniently read cohort has faulty rows, raise them together with its unreadable scans."""
    if any("error" in subject for subject in dataset.data):
        prepare_subjects(dataset)


def prepare_subjects(*datasets: SubjectDataset | SubjectStream) -> None:
    """Read every subject before an engine starts, which fills the cache, and raise all problems at once."""
    jobs = [(dataset, index) for dataset in datasets for index in range(len(dataset.data))]
    jobs.sort(key=lambda job: "error" not in job[0].data[job[1]])
    problems: dict[str, str] = {}
    deadline = math.inf
    for dataset, index in tqdm(jobs, "Reading scans", unit="subject", leave=False, disable=None):
        if time.monotonic() > deadline:
            print("Not every scan was read. `clinical-bundles check` reads them all.")
            break
        with noting_failure(_name(dataset.data[index]), problems):
            dataset.prepared(index)
        if problems:
            deadline = min(deadline, time.monotonic() + _PATIENCE_SECONDS)
    if problems:
        named = {_name(subject) for dataset in datasets for subject in dataset.data if "error" in subject}
        raise InputError(*(text if name in named else f"Subject {name}: {text}" for name, text in problems.items()))


def _name(subject: Sample) -> str:
    return subject["subject"] if "subject" in subject else str(subject["image"])


def _added(result: Sample, given: Sample) -> Sample:
    return {key: value for key, value in result.items() if key not in given or value is not given[key]}

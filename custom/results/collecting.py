"""From an evaluator's outputs to a bundle's results."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from ignite.engine import Engine, Events

from custom.errors import InputError
from custom.files import write_csv
from custom.results.base import Results


class SubjectsFailed(InputError):
    """Its last line sends the user to `errors.csv`."""

    def __init__(self, folder: Path, errors: Mapping[str, str]) -> None:
        super().__init__(*(f"{name}: {reason}" for name, reason in errors.items()))
        self.table = folder / "errors.csv"

    def __str__(self) -> str:
        return f"{len(self.problems)} subjects failed; {self.table} lists them. {self.problems[0]}"


def samples_of(engine: Engine) -> Iterator[dict[str, Any]]:
    """Each sample of an evaluator's last iteration: the loader's keys, and what the engine made of them."""
    batch: Any = engine.state.batch
    output: Any = engine.state.output
    for given, made in zip(batch, output, strict=True) if isinstance(batch, list) else [(batch, output)]:
        yield {**given, **{key: value for key, value in made.items() if key != "label"}}


def collect(evaluator: Any, results: Results, folder: Path) -> dict[str, str]:
    """Run an evaluator over its `SubjectStream`, and save the results. Returns why each failed subject did."""
    stream = evaluator.data_loader.dataset
    subjects = {subject["subject"]: subject for subject in stream.data}

    @evaluator.on(Events.ITERATION_COMPLETED)
    def add() -> None:
        for sample in samples_of(evaluator):
            try:
                results.add(subjects[sample["subject"]], sample, folder)
            except InputError as error:
                stream.errors[sample["subject"]] = str(error)

    evaluator.run()
    if len(stream.errors) < len(subjects):
        results.save(folder)
    (folder / "errors.csv").unlink(missing_ok=True)
    if stream.errors:
        write_csv(folder / "errors.csv", pd.DataFrame(stream.errors.items(), columns=["subject", "error"]))
    return stream.errors

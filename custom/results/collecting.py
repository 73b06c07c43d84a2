"""From an evaluator's outputs to a bundle's results."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import pandas as pd
from ignite.engine import Engine, Events

from custom.data.subject import Subject
from custom.errors import InputError
from custom.files import write_csv
from custom.processes import gather, helper_thread, rank_and_world
from custom.results.archive import Archive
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


def collect(evaluator: Any, results: Results, archive: Archive) -> dict[str, str]:
    """Run an evaluator on this process's share of the subjects that `archive` lacks. Returns why any failed."""
    stream = evaluator.data_loader.dataset
    results.expect(stream.data)
    rank, world = rank_and_world() if archive.shared else (0, 1)
    waiting = {subject["subject"]: subject for subject in stream.data[rank::world] if not archive.has(subject)}
    stream.narrow(list(waiting.values()))
    samples: list[dict[str, Any]] = []
    pending: list[Future] = []

    def finish(subject: Subject, own: list[dict[str, Any]]) -> None:
        before = archive.files(subject)
        try:
            archive.put(subject, results.add(subject, own, archive.folder), before)
        except InputError as error:
            stream.errors[subject["subject"]] = str(error)

    def take() -> None:
        for sample in samples_of(evaluator):
            samples.append(sample)
            if not sample["last"]:
                continue
            subject, own = waiting[sample["subject"]], list(samples)
            samples.clear()
            if pending:
                pending.pop().result()  # one at a time, which bounds the memory
            if results.beside_network:
                pending.append(writer.submit(finish, subject, own))
            else:
                finish(subject, own)

    with helper_thread() as writer, evaluator.add_event_handler(Events.ITERATION_COMPLETED, take):
        if waiting:
            evaluator.run()
        if pending:
            pending.pop().result()
    shares = gather(stream.errors) if archive.shared else [stream.errors]
    return {name: reason for share in shares for name, reason in share.items()}


def save_results(results: Results, archive: Archive, names: Iterable[str], errors: Mapping[str, str]) -> list[str]:
    """Write the cohort's files, and `errors.csv`. Returns those of `names` that are in them."""
    records = {name: record for name in names if name not in errors and (record := archive.record(name)) is not None}
    if records:
        results.save(list(records.values()), archive.folder)
    (archive.folder / "errors.csv").unlink(missing_ok=True)
    if errors:
        write_csv(archive.folder / "errors.csv", pd.DataFrame(errors.items(), columns=["subject", "error"]))
    return list(records)

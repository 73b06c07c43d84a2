"""From an evaluator's outputs to a bundle's results."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import pandas as pd
from ignite.engine import Engine, Events

from custom.errors import InputError, noting_failure
from custom.files import discard, write_csv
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
    """Run an evaluator on this process's share of the subjects that are new or changed. Returns why any failed."""
    stream = evaluator.data_loader.dataset
    turns = {name: turn for turn, name in enumerate(results.choose(stream.data))}
    rank, world = rank_and_world() if archive.shared else (0, 1)
    share = stream.data[rank::world]
    waiting = {one["subject"]: one for one in share if not archive.is_current(one, turns.get(one["subject"]))}
    for name in waiting:  # first, so that neither a failure nor a kill leaves their old results standing
        archive.withdraw(name)
    stream.narrow(list(waiting.values()))
    samples: list[dict[str, Any]] = []
    pending: list[Future] = []

    def finish(name: str, finished: list[dict[str, Any]]) -> None:
        with noting_failure(name, stream.errors):
            subject = waiting[name] | {"notes": stream.samples.notes_of(waiting[name])}
            archive.put(subject, turns.get(name), results.add(subject, finished, archive.folder))
        if name in stream.errors:
            archive.withdraw(name)

    def take() -> None:
        for sample in samples_of(evaluator):
            samples.append(sample)
            if not sample["last"]:
                continue
            finished = list(samples)
            samples.clear()
            if pending:
                pending.pop().result()  # one at a time, which bounds the memory
            if results.beside_network:
                pending.append(writer.submit(finish, sample["subject"], finished))
            else:
                finish(sample["subject"], finished)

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
    write_errors(archive.folder, errors)
    return list(records)


def write_errors(folder: Path, errors: Mapping[str, str]) -> None:
    discard(folder / "errors.csv")
    if errors:
        write_csv(folder / "errors.csv", pd.DataFrame(sorted(errors.items()), columns=["subject", "error"]))

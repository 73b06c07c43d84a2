"""A run in a few lines: on the console, and as a trained bundle's model card."""

import math
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from custom.files import write_text
from custom.weights.storage import LICENCE


@contextmanager
def showing(step: str) -> Iterator[None]:
    """On a terminal, name the step until it prints something of its own. A log gets nothing."""
    terminal = step and sys.stderr.isatty()
    if terminal:
        print(f"\033[K{step}…", end="\r", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        if terminal:
            print("\033[K", end="", file=sys.stderr, flush=True)


def print_summary(folder: Path, metrics: dict[str, Any]) -> None:
    about = metrics["about"]
    # Of the measurements' errors, only the ejection fractions'.
    main = [name for name, value in metrics.items() if isinstance(value, float) and not re.search("(?<!ef)_mae", name)]
    scores = ", ".join(f"{name} {metrics[name]:#.3g}" for name in main if math.isfinite(metrics[name]))
    lines = [f"Warning: {warning}" for warning in about["warnings"]]
    who = f"{about['subjects']} {about['part']} subject{'s' * (about['subjects'] != 1)}"
    lines += [f"{who}: {scores or 'done'}", *_audited(metrics)]
    doubtful = {
        "with flags in measurements.csv": metrics.get("flagged_subjects", 0),
        "without an answer in predictions.csv": len(metrics.get("undiagnosed", ())),
    }
    if looks := [f"{count} {what}" for what, count in doubtful.items() if count]:
        lines.append(f"To look at: {'; '.join(looks)}.")
    print(*lines, f"Report: {folder / 'report.html'}", sep="\n", flush=True)


def _audited(metrics: dict[str, Any]) -> list[str]:
    if not (audit := metrics.get("audit")):
        return []
    erased = ", ".join(audit.get("erased", ())) or "nothing"
    return [f"Verdict: {audit['verdict']}. {audit['summary']}", f"Erased: {erased}."]


def write_card(folder: Path, metadata: dict[str, Any], settings: dict[str, Any], metrics: dict[str, Any]) -> None:
    about, intervals = metrics["about"], metrics.get("intervals", {})
    scores = [
        f"| {name} | {value:#.3g} | {' to '.join(f'{end:#.3g}' for end in intervals.get(name, []))} |"
        for name, value in metrics.items()
        if isinstance(value, float)
    ]
    lines = [
        f"# {metadata.get('name', about['bundle'])}, trained",
        f"\n{metadata.get('description', '')}\n",
        "Research software, not a medical device. It has been scored only on the subjects below.\n",
        *(f"**Warning:** {_code(warning)}\n" for warning in about["warnings"]),
        *([f"## Licence\n\n{metadata[LICENCE]}\n"] if metadata.get(LICENCE) else []),
        "## Use\n",
        "From this folder, with clinical-bundles installed:\n",
        "```sh",
        "clinical-bundles predict . NEW OUT",
        "```",
        "\n## Scores\n",
        f"Trained on {about['trained_on']} subjects; scored on {about['subjects']} {about['part']} subjects.\n",
        *(f"{_code(line)}\n" for line in _audited(metrics)),
        "| Score | Value | 95% interval |\n| --- | --- | --- |",
        *scores,
        "\n## Settings\n",
        "| Setting | Value |\n| --- | --- |",
        *(f"| {name} | {_code(value)} |" for name, value in settings.items()),
    ]
    write_text(folder / "docs" / "README.md", "\n".join(lines) + "\n")


def _code(value: Any) -> str:
    """A code span, in which users' text is no markup."""
    return "`" + " ".join(str(value).replace("`", "'").replace("|", r"\|").split()) + "`"

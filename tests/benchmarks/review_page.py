"""How long a reader waits on the review page, from the click to the drawn picture or the new number.

`python -m tests.benchmarks.review_page OUT [STUDIES]` works on a copy of the results in OUT, with the work list padded
to 2,000 lines or to STUDIES. Each study is opened five times, never from the server's memory.
"""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import pandas as pd
import psutil

from custom.data.names import safe_name
from custom.files import read_csv, write_csv
from custom.runs.folder import hold
from tests.browser import browser
from tests.reviewing import reviewing

COPIES = 6  # the last one only shows that the server has started
# Seconds from an action to the frame after the one in which a condition holds.
TIMED = """async ([action, condition]) => {
  const frame = () => new Promise(requestAnimationFrame), before = document.querySelector("aside").innerText;
  const start = performance.now(), changed = () => document.querySelector("aside").innerText !== before;
  (await import("./page.js")).tell("");
  document.querySelector(action).click();
  while (!{changed, drawn: () => document.getElementById("picture").ariaLabel.includes("frame"),
           listed: () => document.querySelector("#list:not([hidden]) #studies tr")}[condition]()) await frame();
  await frame();
  return (performance.now() - start) / 1000;
}"""


def padded(source, out, lines):
    """Copies of each study under other names, and further lines that are never opened. Returns the copies' names."""
    shutil.copytree(source, out)
    table, names = read_csv(out / "measurements.csv"), {}
    with hold(out) as ledger:
        for subject in table["subject"]:
            names[subject] = [f"{safe_name(subject)}-{number}" for number in range(COPIES)]
            for name in names[subject]:
                shutil.copytree(out / safe_name(subject), out / name)
                record = out / name / "heart.json"
                record.write_text(record.read_text().replace(f'"subject": "{subject}"', f'"subject": "{name}"'))
                for file in filter(Path.is_file, (out / name).rglob("*")):
                    ledger.add(file, file)
        copies = [
            table[table["subject"] == one].assign(subject=name, patient=name) for one in names for name in names[one]
        ]
        others = [f"other{number}" for number in range(lines - len(copies))]
        more = table.iloc[[0] * len(others)].assign(subject=others, patient=others)
        write_csv(out / "measurements.csv", pd.concat([*copies, more]))
    return names


def timed(page, action, condition):
    """Seconds by the clock, and the server's CPU seconds, which other work on the machine hardly changes."""
    server = next(child for child in psutil.Process().children() if "review" in child.cmdline())
    before = sum(server.cpu_times()[:2])
    return page.evaluate(TIMED, [action, condition]), sum(server.cpu_times()[:2]) - before


def say(what, times):
    seconds, cpu = zip(*times, strict=True)
    clock = f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f}, n = {len(seconds)})"
    print(f"{what}: {clock}; the server's CPU {statistics.median(cpu):.2f} s")


def main(source, lines=2000):
    with tempfile.TemporaryDirectory() as scratch:
        names = padded(source, out := Path(scratch) / "out", int(lines))
        with reviewing(out) as (address, _), browser() as chromium:
            page, listing = chromium.new_page(viewport={"width": 1366, "height": 680}), []
            page.set_default_timeout(120_000)
            page.goto(f"{address}/report?subject={next(iter(names.values()))[-1]}")  # the server has started up
            page.goto(address)
            for subject, copies in names.items():
                opening, correcting = [], []
                for name in copies[:-1]:
                    page.get_by_label("Search").fill(name)
                    page.get_by_role("link", name=name).wait_for()
                    page.evaluate("document.getElementById('picture').ariaLabel = ''")
                    opening.append(timed(page, "#studies a", "drawn"))
                    page.wait_for_timeout(2000)  # a reader looks before correcting
                    for _ in range(3):
                        correcting.append(timed(page, "#slices .shown .rv", "changed"))
                    page.evaluate("document.getElementById('search').value = ''")
                    page.evaluate("document.getElementById('studies').replaceChildren()")
                    listing.append(timed(page, "#study header a", "listed"))
                say(f"{subject}, opening", opening)
                say(f"{subject}, a correction's numbers", correcting)
            say(f"The list of {lines} studies", listing)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])

"""What the `segment` command costs: its start, each further study, an archive's memory, and a second process.

`python -m tests.benchmarks.segment_command [start] [memory] [processes]` (Linux). Every process keeps to one thread.
The studies are copies of the Sunnybrook one in ../shared/data, but for `memory`, which makes small ones.
`processes` goes by the clock, and so needs two idle cores.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from pydicom.uid import generate_uid

from custom.data import write_phantom
from custom.data.dicom.attributes import quietly
from custom.files import read_csv
from tests.sunnybrook import unpack

REAL = Path("../shared/data")
THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")
# Bytecode is written, as in an installed package.
ENVIRONMENT = os.environ | dict.fromkeys(THREADS, "1") | {"PYTHONDONTWRITEBYTECODE": ""}
# The command, which then says its network's seconds and its peak kB. `ru_maxrss` would count the parent's memory too.
TIMED = """
import re, sys, time
from custom import startup
startup.import_monai(startup.OPTIONAL)
from custom.__main__ import main
from custom.networks import SliceUNet

forward, seconds = SliceUNet.forward, []
def timed(*arguments):
    start = time.thread_time()
    logits = forward(*arguments)
    seconds.append(time.thread_time() - start)
    return logits
SliceUNet.forward = timed
main(sys.argv[1:])
print(sum(seconds), re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1])
"""


class Cost(NamedTuple):
    cpu: float
    clock: float
    words: list[str]


def python(*words):
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, words)], env=ENVIRONMENT, stdout=subprocess.PIPE) as child:
        output = child.stdout.read().decode()
        _, status, used = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"Failed: {words}")
    return Cost(used.ru_utime + used.ru_stime, time.perf_counter() - start, output.split())


@quietly()
def copies(study, folder, count):
    """`count` patients with the scans of `study`, each a little brighter than the last."""
    for number, file in enumerate(sorted(study.rglob("*.dcm"))):
        data = pydicom.dcmread(file)
        pixels, uids = data.pixel_array, {f"{k}InstanceUID": data[f"{k}InstanceUID"].value for k in ("Study", "Series")}
        for patient in range(count):
            data.update({name: generate_uid(entropy_srcs=[uid, str(patient)]) for name, uid in uids.items()})
            data.PatientID, data.SOPInstanceUID = f"copy{patient}", generate_uid()
            data.PixelData = (pixels + patient).astype(pixels.dtype).tobytes()
            (folder / data.PatientID).mkdir(parents=True, exist_ok=True)
            data.save_as(folder / data.PatientID / f"{number}.dcm")
    return folder


def start(folder, turns=3):
    unpack(REAL, folder)
    python("-m", "custom", "segment", folder / "study", folder / "warm")
    bare, ours = [], []
    for turn in range(turns):
        bare.append(python("-c", "import monai").cpu)
        ours.append(python("-m", "custom", "segment", folder / "study", folder / f"out{turn}").cpu)
    ratios = np.divide(ours, bare)
    print(
        f"One study with its page: {statistics.median(ours):.1f} CPU s; import monai: {statistics.median(bare):.1f} s. "
        f"Ratio {np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})."
    )
    one, five = (
        python("-c", TIMED, "segment", copies(folder / "study", folder / f"scans{n}", n), folder / f"archive{n}")
        for n in (1, 5)
    )
    further, network = (five.cpu - one.cpu) / 4, (float(five.words[-2]) - float(one.words[-2])) / 4
    print(f"Each further study: {further:.1f} CPU s; its network: {network:.1f} s. Ratio {further / network:.2f}.")


def memory(folder):
    peaks = []
    for count in (20, 200):
        scans = write_phantom(folder / f"scans{count}", count, views=("sax",), frames=2, masks=None)
        peaks.append(int(python("-c", TIMED, "segment", scans, folder / f"out{count}", "--poses", 1).words[-1]) / 1024)
    print(f"Peak MB for 20 and 200 studies: {peaks[0]:.0f}, {peaks[1]:.0f}. Ratio {peaks[1] / peaks[0]:.2f}.")


def processes(folder, count=6):
    """A process has one core: with two, its reading and writing would move to the second."""
    unpack(REAL, folder)
    scans, seconds, working = copies(folder / "study", folder / "scans", count), [], []
    cores = sorted(os.sched_getaffinity(0))
    for ranks in (1, 2):
        os.sched_setaffinity(0, cores[:ranks])
        out = folder / f"out{ranks}"
        launch = ["-m", "tests.torchrun", "--nproc_per_node", ranks] if ranks > 1 else []
        seconds.append(python(*launch, "-m", "custom", "segment", scans, out).clock)
        working.append((out / "metrics.json").stat().st_mtime - (out / "run.json").stat().st_mtime)
    assert read_csv(folder / "out1" / "volumes.csv").equals(read_csv(folder / "out2" / "volumes.csv"))
    for name, (one, two) in {"the whole command": seconds, "from the first study to the last page": working}.items():
        print(f"{count} studies, {name}: one process {one:.1f} s, two {two:.1f} s. Speed {one / two:.2f}.")


if __name__ == "__main__":
    for part in (start, memory, processes):
        if part.__name__ not in sys.argv and len(sys.argv) > 1:
            continue
        if part is not memory and not REAL.is_dir():
            print(f"{part.__name__} is left out: it needs {REAL}.")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            part(Path(scratch))

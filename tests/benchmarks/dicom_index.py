"""Indexing a DICOM archive: bytes read and CPU time as it grows. `python -m tests.benchmarks.dicom_index` (Linux)."""

import re
import tempfile
import time
from pathlib import Path

from custom.data import read_cohort
from tests.data.dicoms import cine, datasets, grid, save

SHAPE = (256, 208, 10, 25)


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


def main():
    files = datasets(cine(SHAPE), grid("sax", SHAPE), "slices")
    print("| Studies | Files | Archive, MB | Read, MB | CPU s | CPU ms a file |\n|---|---|---|---|---|---|")
    for studies in (2, 20):
        with tempfile.TemporaryDirectory() as folder:
            paths = []
            for study in range(studies):
                for data in files:
                    data.PatientID = f"P{study}"
                paths += save(Path(folder, str(study)), files, suffix="")
            before, start = bytes_read(), time.process_time()
            assert len(read_cohort(folder)) == studies
            seconds, read = time.process_time() - start, bytes_read() - before
            size = sum(path.stat().st_size for path in paths)
            print(
                f"| {studies} | {len(paths)} | {size / 1e6:.0f} | {read / 1e6:.1f} | {seconds:.1f} "
                f"| {1000 * seconds / len(paths):.2f} |"
            )


if __name__ == "__main__":
    main()

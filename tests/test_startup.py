import subprocess
import sys

from custom.data import write_phantom
from custom.startup import OPTIONAL

SCRIPT = """
import sys
from custom.__main__ import main

main(sys.argv[1:])
print(*sys.modules)
import h5py  # was hidden from MONAI alone
"""


def test_segmenting_draws_a_page_without_importing_what_only_training_needs(tmp_path):
    scans = write_phantom(tmp_path / "scans", 1, views=("sax",), frames=4)
    scan = next(file for file in sorted(scans.rglob("*.nii.gz")) if "sax.nii" in file.name)
    words = ["segment", scan, tmp_path / "out", "--poses", "1"]
    done = subprocess.run([sys.executable, "-c", SCRIPT, *words], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert list((tmp_path / "out").glob("*/report.html"))
    loaded = set(done.stdout.splitlines()[-1].split())
    assert "monai" in loaded
    assert not loaded & {*OPTIONAL, "nilearn", "scipy.stats", "sqlalchemy", "torch._dynamo"}

"""What `make bench` runs: each benchmark of speed, or those that are named, in a process of its own.

`NAME:PART` runs one part of a benchmark.
"""

import subprocess
import sys

BENCHMARKS = ("encoder_speed", "segmentation_speed", "segment_command", "loading", "dicom_index")

if __name__ == "__main__":
    failed = []
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"\n## {name}\n", flush=True)
        module, *parts = name.split(":")
        if subprocess.run([sys.executable, "-m", f"tests.benchmarks.{module}", *parts], check=False).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)

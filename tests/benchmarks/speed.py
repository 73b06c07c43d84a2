"""What `make bench` runs: each benchmark of speed, or those that are named, in a process of its own."""

import subprocess
import sys

BENCHMARKS = ("encoder_speed", "segmentation_speed", "loading", "dicom_index")

if __name__ == "__main__":
    failed = []
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"tests.benchmarks.{name}"], check=False).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)

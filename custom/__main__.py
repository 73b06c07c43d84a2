"""Train, run and share MONAI bundles for cardiac and brain MRI and X-rays. Research software, not a medical device."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from custom import __version__
from custom.commands import COMMANDS, run_command
from custom.errors import InputError, failure
from custom.startup import OPTIONAL, import_monai

# Each command imports what it needs, since importing MONAI takes ten seconds.


def _get(arguments: argparse.Namespace) -> None:
    from custom.shipped import copy_bundles

    print(*copy_bundles(arguments.folder), sep="\n")


def _share(arguments: argparse.Namespace) -> None:
    from custom.runs.sharing import share_bundle

    share_bundle(arguments.bundle, arguments.folder)
    print(f"{arguments.folder} is the bundle without its patients' pictures, IDs and rows.")


def _measure(arguments: argparse.Namespace) -> None:
    import_monai(without=OPTIONAL)
    from custom.studies.measuring import measure_folder

    measure_folder(arguments.folder)


def _review(arguments: argparse.Namespace) -> None:
    import_monai(without=OPTIONAL)
    from custom.review.server import serve

    serve(arguments.folder, arguments.port, not arguments.no_browser)


def _demo(arguments: argparse.Namespace) -> None:
    import_monai()
    from custom.studies.demo import run_demo

    run_demo(arguments.folder, arguments.quick)


def _label(arguments: argparse.Namespace) -> None:
    from custom.label.launch import serve

    serve(arguments.studies, arguments.bundle, arguments.output_dir, arguments.port, arguments.stock)


def _mlflow(arguments: argparse.Namespace) -> None:
    from custom.runs.store import open_default_store

    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", open_default_store()]
    command += ["--host", "127.0.0.1", "--port", str(arguments.port), "--workers", "1", "--no-serve-artifacts"]
    print(f"MLflow opens at http://127.0.0.1:{arguments.port}. Ctrl-C stops it.", flush=True)
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(sys.executable, command, quiet | dict(os.environ))


def _path(text: str) -> Path:
    return Path(text).expanduser()  # not every shell expands `make label STUDIES=~/scans`


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("clinical-bundles", description=__doc__)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.help)

    get = commands.add_parser("get", help="copy the four bundles, with the starter weights, into a folder")
    get.add_argument("folder", type=_path)
    get.set_defaults(run=_get)

    share = commands.add_parser("share", help="copy a trained bundle without its patients' pictures, IDs and rows")
    share.add_argument("bundle", type=_path, help="a training's output_dir")
    share.add_argument("folder", type=_path, help="a new folder")
    share.set_defaults(run=_share)

    measure = commands.add_parser("measure", help="measure a segmentation again, after you have edited its masks")
    measure.add_argument("folder", type=_path, help="the segmentation's output folder")
    measure.set_defaults(run=_measure)

    review = commands.add_parser("review", help="correct and sign a segmentation's studies in the browser")
    review.add_argument("folder", type=_path, help="the output folder of segment, or of MoViD's predict")
    review.add_argument("--port", type=int, default=8080)
    review.add_argument("--no_browser", action="store_true", help="only print the address")
    review.set_defaults(run=_review)

    demo = commands.add_parser("demo", help="run all four bundles on generated data")
    demo.add_argument("folder", type=_path, help="where the results go")
    demo.add_argument("--quick", action="store_true", help="only check the installation: too short to learn anything")
    demo.set_defaults(run=_demo)

    label = commands.add_parser("label", help="serve bundles and a folder of studies with MONAI Label")
    label.add_argument("studies", type=_path, help="a folder, a cohort table or one scan; it is only read")
    label.add_argument("--bundle", type=_path, action="append", default=[], help="a trained run's folder; repeatable")
    label.add_argument("--output_dir", type=_path, help="keeps labels and new weights (default: runs/label/STUDIES)")
    label.add_argument("--port", type=int, default=8000)
    label.add_argument("--stock", action="store_true", help="use MONAI Label's own monaibundle app, for 3D stacks")
    label.set_defaults(run=_label)

    mlflow = commands.add_parser("mlflow", help="open MLflow's pages on the local store")
    mlflow.add_argument("--port", type=int, default=5000)
    mlflow.set_defaults(run=_mlflow)
    return parser


def main(words: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if words is None else words) or ["--help"]
    try:
        if words[0] in COMMANDS:  # their settings come from a bundle's configs
            run_command(words[0], words[1:])
        else:
            arguments = _parser().parse_args(words)
            arguments.run(arguments)
    except BrokenPipeError:  # as in `--help | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(1) from None
    except (InputError, OSError) as error:
        sys.stdout.flush()
        raise failure(str(error)) from None
    except KeyboardInterrupt:
        raise SystemExit("Stopped.") from None


if __name__ == "__main__":
    main()

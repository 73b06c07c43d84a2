"""The contract's commands, called in this process: a new one spends ten seconds importing MONAI."""

import json
from pathlib import Path

import monai.bundle

BUNDLES = Path(__file__).parents[1] / "bundles"


def _arguments(root, configs, dataset_dir, output_dir):
    return {
        "config_file": [str(root / "configs" / config) for config in configs],
        "bundle_root": str(root),
        "dataset_dir": dataset_dir and str(dataset_dir),
        "output_dir": str(output_dir),
    }


def train(bundle, dataset_dir, output_dir, *overlays, **settings):
    monai.bundle.run(**_arguments(BUNDLES / bundle, ["train.json", *overlays], dataset_dir, output_dir), **settings)
    return Path(output_dir)


def infer(run, dataset_dir, output_dir, **settings):
    monai.bundle.run(**_arguments(run, ["inference.json"], dataset_dir, output_dir), **settings)
    return Path(output_dir)


def evaluate(run, dataset_dir, output_dir, **settings):
    monai.bundle.run(**_arguments(run, ["train.json", "evaluate.json"], dataset_dir, output_dir), **settings)
    return Path(output_dir)


def study(name, bundle, dataset_dir, output_dir, *overlays, **settings):
    arguments = _arguments(BUNDLES / bundle, ["train.json", *overlays], dataset_dir, output_dir)
    monai.bundle.run_workflow(f"custom.studies.{name}", **arguments, **settings)
    return Path(output_dir)


def metrics_of(folder):
    return json.loads((Path(folder) / "metrics.json").read_text())

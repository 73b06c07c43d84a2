"""A bundle's merged config, read once: brought up to today's format, with its settings checked."""

import copy
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from monai.bundle import ConfigParser, ConfigWorkflow

from custom.files import read_json
from custom.runs.config import Config, literal
from custom.runs.migration import migrate
from custom.runs.settings import read_settings
from custom.runs.tracking import absorb_monai_tracking
from custom.weights.storage import FORMAT_VERSION, check_format


class Wiring(NamedTuple):
    parser: ConfigParser
    source: Path  # the folder of the configs that an export starts from
    shipped: Sequence[Config]  # the bundle's files, before any override
    run_names: Mapping[str, str]  # for MLflow

    @property
    def config(self) -> Config:
        return self.parser.get()

    def get(self, name: str) -> Any:
        return self.parser.get_parsed_content(name)

    def having(self, **settings: Any) -> "Wiring":
        """A copy with other values, taken literally, in which nothing has been built yet."""
        return self._replace(parser=ConfigParser(copy.deepcopy(self.config) | literal(settings)))


def read_wiring(workflow: ConfigWorkflow) -> Wiring:
    """Migrate and check the config of a workflow, which must not have built anything yet."""
    parser, folder = workflow.parser, workflow.config_root_path
    check_format(parser["_meta_"], folder.parent)
    name, source = "train.json" if "train" in parser else "inference.json", folder
    if parser["_meta_"].get("format_version", FORMAT_VERSION) < FORMAT_VERSION:
        migrated, source = migrate(parser.get(), folder)
        parser.set(migrated)
    sys.path.insert(1, str(folder.parent))  # for a bundle's own scripts, as ConfigWorkflow.run has it
    config = parser.get()
    run_names = absorb_monai_tracking(config)
    files = {file: read_json(file) for place in (source, folder) for file in place.glob("*.json")}
    declared = files.get(source / name, config) | files.get(folder / name, {})
    read_settings(config, {workflow.run_id: None} | declared, folder.parent)
    parser.parse(reset=True)
    shipped = [declared, *(content for file, content in files.items() if file.parent == folder)]
    return Wiring(parser, source, shipped, run_names)

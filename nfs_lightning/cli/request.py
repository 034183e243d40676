"""What a command was asked to do."""

import hashlib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

import yaml

from nfs_lightning.settings.declaration import Settings
from nfs_lightning.settings.run import DeviceSettings, RunSettings

Kind = TypeVar("Kind", bound=Settings)
PATHS = ("checkpoint", "data", "response", "groups", "projection", "unlabelled")
INCIDENTAL = ("block_size", *(field.name for kind in (RunSettings, DeviceSettings) for field in fields(kind)))
"""Options on which no result depends."""


@dataclass(frozen=True)
class Request:
    command: str
    values: dict[str, Any]
    """Every file and option by name, defaults included."""

    def settings(self, kind: type[Kind]) -> Kind:
        return kind(**{field.name: self.values[field.name] for field in fields(kind) if field.name in self.values})

    @property
    def name(self) -> str:
        """A folder name that the same job always gets, on any devices."""
        if "data" not in self.values:
            return self.command
        job = repr(sorted((name, value) for name, value in self._resolved().items() if name not in INCIDENTAL))
        stem = Path(self.values["data"]).name.partition(".")[0]
        return f"{self.command}-{stem}-{hashlib.sha256(job.encode()).hexdigest()[:6]}"

    def as_yaml(self) -> str:
        """A configuration that does the job again from any working folder, into a new run folder."""
        values = {name: value for name, value in self._resolved().items() if name not in ("out", "overwrite")}
        heading = f"# nfs {self.command} --config config.yaml\n"
        return heading + yaml.safe_dump(values, sort_keys=False, allow_unicode=True)

    def shareable(self) -> dict[str, Any]:
        """The options that are set and bear on the result, with files by name alone."""
        return {
            name: Path(value).name if name in PATHS else value
            for name, value in self.values.items()
            if value and name not in INCIDENTAL
        }

    def _resolved(self) -> dict[str, Any]:
        return {
            name: str(Path(value).expanduser().absolute()) if name in PATHS and value else value
            for name, value in self.values.items()
        }

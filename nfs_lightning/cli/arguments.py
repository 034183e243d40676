"""From flags and YAML, both made from the settings' declarations, to a Request."""

import csv
import hashlib
import re
from argparse import SUPPRESS, Action
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

import yaml
from jsonargparse import ActionYesNo, ArgumentError, ArgumentParser, DefaultHelpFormatter, Namespace

from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import Settings, did_you_mean, require
from nfs_lightning.settings.read import ReadingSettings
from nfs_lightning.settings.run import (
    DesignSettings,
    DeviceSettings,
    ResponseSettings,
    RetestSettings,
    RunSettings,
    SetSettings,
)
from nfs_lightning.settings.screen import NOT_FOR_MANY, ManySettings, ScreenSettings
from nfs_lightning.settings.select import SelectSettings

Kind = TypeVar("Kind", bound=Settings)


class Command(NamedTuple):
    description: str
    files: tuple[str, ...]
    settings: tuple[type[Settings], ...]
    unused: tuple[str, ...] = ()


FORECAST = ("lead", "horizon", "lags")
COMMANDS = {
    "demo": Command(
        "Screen simulated data, and compare with the known answer.", (), (RunSettings, ScreenSettings, DeviceSettings)
    ),
    "screen": Command(
        "Test which variables tell more about the target than their shared factors do.",
        ("data",),
        (ReadingSettings, RunSettings, ScreenSettings, DesignSettings, SetSettings, DeviceSettings),
    ),
    "screen-many": Command(
        "Test every variable for each of many targets, such as genes.",
        ("data",),
        (ReadingSettings, RunSettings, ManySettings, ResponseSettings, DeviceSettings),
        unused=("event", *NOT_FOR_MANY),
    ),
    "retest": Command(
        "Test new variables of the same rows against a saved screen.",
        ("checkpoint", "data"),
        (ReadingSettings, RunSettings, RetestSettings, SetSettings, DeviceSettings),
        unused=(
            "target",
            "event",
            "condition_on",
            "cluster",
            "absorb",
            "weights",
            "response",
            "covariate_file",
            *FORECAST,
        ),
    ),
    "select": Command(
        "Choose a short linear model for a quantile of the target.",
        ("data",),
        (ReadingSettings, RunSettings, SelectSettings, DeviceSettings),
        unused=("event", "devices", "num_nodes"),
    ),
    "predict": Command(
        "Print a selected model's prediction for each row, as CSV.",
        ("checkpoint", "data"),
        (ReadingSettings,),
        unused=("event", "condition_on", "absorb", "weights"),
    ),
}
FILES = {
    "checkpoint": "The model.ckpt of a run.",
    "data": "CSV, Parquet, Excel, .npy, .h5ad, .bed and more.",
}
HEADINGS = {
    ReadingSettings: "reading the data",
    RunSettings: "output",
    ScreenSettings: "the test",
    ManySettings: "the test",
    ResponseSettings: "the targets",
    SelectSettings: "the selection",
    RetestSettings: "earlier results",
    DesignSettings: "outside factors",
    SetSettings: "groups and pairs",
    DeviceSettings: "devices",
}
PATHS = (
    *FILES,
    "response",
    "groups",
    "projection",
    "unlabelled",
    "annotations",
    "response_annotations",
    "covariate_file",
)
INCIDENTAL = ("block_size", *(field.name for kind in (RunSettings, DeviceSettings) for field in fields(kind)))
"""Options on which no result depends."""


@dataclass(frozen=True)
class Request:
    """What a command was asked to do."""

    command: str
    values: dict[str, Any]
    """Every file and option by name, defaults included."""

    def keywords(self, kind: type[Settings]) -> dict[str, Any]:
        """The options of this kind that the command has."""
        return {field.name: self.values[field.name] for field in fields(kind) if field.name in self.values}

    def settings(self, kind: type[Kind]) -> Kind:
        return kind(**self.keywords(kind))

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


def parse(arguments: Sequence[str]) -> Request:
    """The request that `arguments` make, with every setting checked."""
    parser = ArgumentParser(
        prog="nfs",
        description="Which of thousands of correlated columns matter?",
        formatter_class=_Help,
        exit_on_error=False,
    )
    parser.add_argument("--version", action="version", version=f"nfs-lightning {version('nfs-lightning')}")
    subcommands = parser.add_subcommands(dest="command", title="commands", description="", help="")
    parsers = {name: _parser(name, command) for name, command in COMMANDS.items()}
    for name, subparser in parsers.items():
        subcommands.add_subcommand(name, subparser, help=subparser.description)
    try:
        parsed = parser.parse_args(arguments or ["--help"])
        name = parsed.command
        if config := parsed[name].config:  # read first, so that flags override it wherever they stand
            parsed = parser.parse_args(arguments, Namespace({name: parsers[name].parse_path(config)}))
    except UnicodeError as error:
        raise InputError("The --config file must be saved as UTF-8.") from error
    except (ArgumentError, TypeError) as error:
        raise InputError(_plainer(str(error), parsers.get(arguments[0], parser))) from error

    values, command = parsed[name].as_dict(), COMMANDS[name]
    del values["config"]
    for file in command.files:
        require(values.get(file), f"Name the {file} file: {parsers[name].usage}")
    request = Request(name, {file: str(values.pop(file)) for file in command.files} | values)
    for kind in command.settings:
        request.settings(kind)
    return request


class _Help(DefaultHelpFormatter):
    def _get_help_string(self, action: Action) -> str:
        plain = action.default in (None, (), SUPPRESS) or action.default is False
        return f"{action.help}" + ("" if plain else f" (default: {action.default})")


def _parser(name: str, command: Command) -> ArgumentParser:
    usage = " ".join(["nfs", name, *map(str.upper, command.files), "[options]"])
    parser = ArgumentParser(usage=usage, description=command.description)
    for file in command.files:
        parser.add_argument(file, nargs="?", default=SUPPRESS, metavar=file.upper(), help=FILES[file])
    parser.add_argument("--config", metavar="FILE", help="A YAML file of these options, as in `condition_on: [a, b]`.")
    for settings in command.settings:
        group = parser.add_argument_group(HEADINGS[settings])
        for field in fields(settings):
            if field.name not in command.unused:
                flag = "--" + field.name.replace("_", "-")
                group.add_argument(flag, default=field.default, help=field.metadata["help"], **_form(field.type))
                if field.type == bool | str:
                    group.add_argument(f"--no-{field.name}", dest=field.name, action="store_false", help=SUPPRESS)
    return parser


def _form(kind: Any) -> dict[str, Any]:
    """How a setting of this type is written on the command line."""
    parts = get_args(kind)
    if kind is bool:
        return {"action": ActionYesNo(no_prefix="no-")}
    if kind == bool | str:
        return {"type": kind, "nargs": "?", "const": True, "metavar": "MODULE:CLASS"}
    if get_origin(kind) is Literal and "off" in parts:  # YAML reads a bare off as false
        return {"type": lambda value: "off" if value is False else value, "metavar": "{" + ",".join(parts) + "}"}
    if kind == str | None:  # and a name such as 2020 as a number
        return {"type": lambda value: None if value is None else str(value)}
    for part in kind, *parts:
        if get_origin(part) is tuple:
            return {"type": _list_reader(get_args(part)[0]), "metavar": "A,B"}
    return {"type": kind}


def _list_reader(element: type) -> Callable[[Any], tuple[Any, ...]]:
    """A reader of `a,b` or of a YAML list. A name with a comma goes in double quotes."""

    def comma_separated(value: Any) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = filter(None, map(str.strip, next(csv.reader([value], skipinitialspace=True))))
        return tuple(map(element, [value] if isinstance(value, int | float) else value or ()))

    return comma_separated


def _plainer(message: str, parser: ArgumentParser) -> str:
    """The parser's message without its jargon, and with the near name of an unknown flag."""
    message = re.sub(r'Parser key "([\w.]+)":|\s*Source: command line.*', r"\1", message)
    if unknown := re.search(r"unrecognized arguments: (--[^=\s]+)", message):
        flags = ("--" + name.replace("_", "-") for name in parser.get_defaults().as_dict())
        message += "." + did_you_mean(unknown[1], flags)
    return message.replace("Expected type:", "takes")

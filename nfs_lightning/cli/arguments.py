"""Flags and YAML, both made from the settings' declarations."""

import argparse
import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import Field, fields
from difflib import get_close_matches
from importlib.metadata import version
from typing import Any, Literal, NamedTuple, get_args, get_origin

from jsonargparse import ActionYesNo, ArgumentParser, DefaultHelpFormatter

from nfs_lightning.cli.request import Request
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import Settings, require
from nfs_lightning.settings.reading import ReadingSettings
from nfs_lightning.settings.run import DesignSettings, DeviceSettings, RetestSettings, RunSettings, SetSettings
from nfs_lightning.settings.screen import ScreenSettings
from nfs_lightning.settings.select import SelectSettings


class Command(NamedTuple):
    description: str
    files: tuple[str, ...]
    settings: tuple[type[Settings], ...]
    unused: tuple[str, ...] = ()


COMMANDS = {
    "demo": Command(
        "Screen simulated data, and compare with the known answer.", (), (RunSettings, ScreenSettings, DeviceSettings)
    ),
    "screen": Command(
        "Test which variables tell more about the target than their shared factors do.",
        ("data",),
        (ReadingSettings, RunSettings, ScreenSettings, DesignSettings, SetSettings, DeviceSettings),
    ),
    "retest": Command(
        "Test new variables of the same rows against a saved screen.",
        ("checkpoint", "data"),
        (ReadingSettings, RunSettings, RetestSettings, SetSettings, DeviceSettings),
        unused=("target", "condition_on", "response", "lead"),
    ),
    "select": Command(
        "Choose a short linear model for a quantile of the target.",
        ("data",),
        (ReadingSettings, RunSettings, SelectSettings, DeviceSettings),
        unused=("devices", "num_nodes"),
    ),
}
FILES = {"checkpoint": "The model.ckpt of a screen.", "data": "A table: CSV, Parquet, Excel, .npy, .h5ad and others."}
HEADINGS = {
    ReadingSettings: "reading the data",
    RunSettings: "output",
    ScreenSettings: "the test",
    SelectSettings: "the selection",
    RetestSettings: "earlier results",
    DesignSettings: "clusters and factors",
    SetSettings: "groups and pairs",
    DeviceSettings: "devices",
}


def parse(arguments: Sequence[str]) -> Request:
    """The request that `arguments` make. Flags override a configuration file wherever they stand."""
    outer = argparse.ArgumentParser("nfs", description="Which of thousands of correlated columns matter?")
    outer.add_argument("--version", action="version", version=f"nfs-lightning {version('nfs-lightning')}")
    choices = outer.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for name, command in COMMANDS.items():
        choices.add_parser(name, help=command.description, add_help=False)
    chosen, rest = outer.parse_known_args(arguments or ["--help"])
    require(chosen.command, f"Name a command: {', '.join(COMMANDS)}.")
    command = COMMANDS[chosen.command]
    parser = _parser(chosen.command, command)
    try:
        values = parser.parse_args(rest)
        if values.config:
            values = parser.parse_args(rest, namespace=parser.parse_path(values.config))
    except (argparse.ArgumentError, TypeError) as error:
        raise InputError(_plainer(str(error), list(parser.get_defaults().keys()))) from error
    for name in command.files:
        require(values.get(name), f"Name the {name} file: {parser.usage}")
    files = {name: str(values.pop(name)) for name in command.files}
    return Request(chosen.command, files | {name: value for name, value in values.items() if name != "config"})


class _Help(DefaultHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str:
        plain = action.default in (None, (), argparse.SUPPRESS) or action.default is False
        return f"{action.help}" + ("" if plain else f" (default: {action.default})")


def _parser(name: str, command: Command) -> ArgumentParser:
    usage = " ".join(["nfs", name, *map(str.upper, command.files), "[options]"])
    parser = ArgumentParser(usage=usage, description=command.description, formatter_class=_Help, exit_on_error=False)
    for file in command.files:
        parser.add_argument(file, nargs="?", default=argparse.SUPPRESS, metavar=file.upper(), help=FILES[file])
    parser.add_argument("--config", metavar="FILE", help="A YAML file of these options, as in `condition_on: [a, b]`.")
    for settings in command.settings:
        group = parser.add_argument_group(HEADINGS[settings])
        for declared in fields(settings):
            if declared.name not in command.unused:
                flag = "--" + declared.name.replace("_", "-")
                group.add_argument(flag, default=declared.default, help=declared.metadata["help"], **_form(declared))
    return parser


def _form(declared: Field[Any]) -> dict[str, Any]:
    """How a setting is written on the command line."""
    kinds = declared.type, *get_args(declared.type)
    if declared.type is bool:
        return {"action": ActionYesNo(no_prefix="no-")}
    if get_origin(declared.type) is Literal and "off" in kinds:  # YAML reads a bare off as false
        return {
            "type": lambda value: "off" if value is False else value,
            "metavar": "{" + ",".join(get_args(declared.type)) + "}",
        }
    if declared.type == str | None:  # and a name such as 2020 as a number
        return {"type": lambda value: None if value is None else str(value)}
    for kind in kinds:
        if get_origin(kind) is tuple:
            return {"type": _list_reader(get_args(kind)[0]), "metavar": "A,B"}
    return {"type": declared.type}


def _list_reader(element: type) -> Callable[[Any], tuple[Any, ...]]:
    """A reader of `a,b` or of a YAML list. A name with a comma goes in double quotes."""

    def comma_separated(value: Any) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = filter(None, map(str.strip, next(csv.reader([value], skipinitialspace=True))))
        return tuple(map(element, [value] if isinstance(value, int | float) else value or ()))

    return comma_separated


def _plainer(message: str, names: list[str]) -> str:
    """The parser's message without its jargon, and with the near name of an unknown flag."""
    message = re.sub(r'Parser key "(\w+)":|\s*Source: command line.*', r"\1", message).replace(
        "Expected type:", "takes"
    )
    unknown = message.partition("unrecognized arguments: --")[2].split("=")[0].split()[:1]
    near = unknown and get_close_matches(unknown[0], [name.replace("_", "-") for name in names], n=1)
    return message + (f". Did you mean --{near[0]}?" if near else "")

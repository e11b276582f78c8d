"""The `tfrecorder` command. As with Python Fire, each argument of a call is a flag, with - or _, or positional."""

import argparse
import ast
import inspect
import json
import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import tfrecorder
from shardline.cli.terminal import say, terminal
from shardline.errors import ShardlineError, UsageError
from shardline.telemetry.progress import verbose

_COMMANDS: dict[str, Callable[..., Any]] = {
    "convert": tfrecorder.convert,
    "inspect": tfrecorder.inspect,
    "create-tfrecords": tfrecorder.create_tfrecords,
    "check-tfrecords": tfrecorder.check_tfrecords,
}
_ALIASES = {"source": ["input_data"]}
_LITERALS = ("schema", "schema_map", "header", "dataflow_options", "num_shards", "num_records", "scale")


def main(arguments: Sequence[str] | None = None) -> None:
    function, keywords = _parse(list(sys.argv[1:] if arguments is None else arguments))
    with terminal(verbose=verbose()) as (out, err):
        logger, handler = logging.getLogger("tfrecorder"), logging.StreamHandler(err.file)
        logger.addHandler(handler)
        try:
            result = function(**keywords)
        except (ShardlineError, FileNotFoundError) as error:
            say(err, str(error), label="Error:", style="bold red")
            sys.exit(error.exit_code if isinstance(error, ShardlineError) else UsageError.exit_code)
        finally:
            logger.removeHandler(handler)
        for key, value in result.items() if isinstance(result, dict) else [("", result)]:
            say(out, value if isinstance(value, str) else json.dumps(value), label=key and f"{key}:")


def _parse(arguments: list[str]) -> tuple[Callable[..., Any], dict[str, Any]]:
    top = argparse.ArgumentParser("tfrecorder", description="TFRecorder's commands, on Shardline.")
    commands = top.add_subparsers(metavar="COMMAND", required=True)
    parsers = {name: _add_command(commands, name, function) for name, function in _COMMANDS.items()}
    name = "".join(arguments[:1]).replace("_", "-")
    if name not in parsers:
        top.parse_args(arguments[:1])  # prints the help or the fault, and exits
    given = vars(parsers[name].parse_intermixed_args(arguments[1:]))
    positional, parameters = given.pop("positional", []), inspect.signature(_COMMANDS[name]).parameters
    free = [key for key in parameters if key not in given]
    if len(positional) > len(free):
        parsers[name].error(f"too many arguments: {' '.join(positional[len(free) :])}")
    given |= dict(zip(free, positional, strict=False))
    if missing := [key for key, it in parameters.items() if it.default is it.empty and key not in given]:
        parsers[name].error(f"give {' and '.join(f'--{key}' for key in missing)}")
    return _COMMANDS[name], {key: _value(key, text) for key, text in given.items()}


def _add_command(commands: Any, name: str, function: Callable[..., Any]) -> argparse.ArgumentParser:
    summary = (function.__doc__ or "").partition("\n")[0]
    parser = commands.add_parser(name, help=summary, description=summary, argument_default=argparse.SUPPRESS)
    parser.add_argument("positional", nargs="*", metavar="VALUE", help="the options below, in their order")
    for key, parameter in inspect.signature(function).parameters.items():
        flags = dict.fromkeys(
            f"--{form}" for word in (key, *_ALIASES.get(key, [])) for form in (word, word.replace("_", "-"))
        )
        default = getattr(parameter.default, "get_input_keys", lambda it=parameter: it.default)()
        parser.add_argument(
            *flags, metavar="X", help="required" if default is parameter.empty else f"default: {default}"
        )
    return parser


def _value(key: str, text: str) -> Any:
    if text == "None":
        return None
    if key == "names":
        return [name.strip(" '\"") for name in text.strip("[]()").split(",")]
    if key in _LITERALS:
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError):
                return parse(text)
    return text

"""The arguments and options that several commands share."""

from collections import Counter
from typing import Annotated, Any

import typer
import typer.core

from fscli.cli.names import make_completer
from fscli.errors import UsageError

NOT_SETTINGS = {
    *("data", "device", "features", "force", "images", "model", "plugins", "recipe", "support"),
    *("tensorboard", "workdir"),
}


class StrictCommand(typer.core.TyperCommand):
    """Refuses a repeated option, of which Click would silently keep the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        variadic = (p for p in self.params if p.multiple and (p.metavar or "").endswith("..."))
        args = _repeat_variadic_options(args, {option.opts[0] for option in variadic})
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(occurrences).items():
            if count > 1 and not option.multiple and not ctx.resilient_parsing:
                hint = "Write a list as 1,5." if option.metavar == "LIST" else "Keep one."
                raise UsageError(f"The option {option.opts[0]} is given {count} times. {hint}")
        return super().parse_args(ctx, args)


def _repeat_variadic_options(args: list[str], names: set[str]) -> list[str]:
    """`--baseline a b` becomes `--baseline a --baseline b`: Click has no variadic option."""
    expanded: list[str] = []
    option = ""
    for item in args:
        if item.startswith("-") and item != "-":
            option = item.partition("=")[0]
        elif option in names and expanded[-1] != option:
            expanded.append(option)
        expanded.append(item)
    return expanded


def make_option(
    help: str, *names: str, metavar: str | None = None, topic: str | None = None
) -> Any:
    """An option without a default of its own, so that `--set` and recipes can supply one.

    `topic` is the topic of `fscli list` that the shell completes it from.
    """
    complete = make_completer(topic) if topic else None
    return typer.Option(
        *names, help=help, metavar=metavar, show_default=False, autocompletion=complete
    )


def make_argument(metavar: str, help: str, topic: str | None = None) -> Any:
    complete = make_completer(topic) if topic else None
    return typer.Argument(metavar=metavar, help=help, show_default=False, autocompletion=complete)


def make_artifact_argument(metavar: str, alternatives: str = "") -> Any:
    help = f"A path, {alternatives}or - for paths on stdin. By default the only candidate."
    return make_argument(metavar, help)


Sets = Annotated[
    list[str] | None,
    make_option(
        "Any setting; see `fscli settings`. Can be repeated.", "--set", metavar="KEY=VALUE"
    ),
]
Recipe = Annotated[
    str | None,
    make_option(
        "Take settings from a shipped recipe or a YAML file.", metavar="NAME", topic="recipes"
    ),
]
Workdir = Annotated[
    str | None,
    make_option("The workspace. By default $FSCLI_WORKDIR, or ./runs.", metavar="DIRECTORY"),
]
Device = Annotated[
    str | None,
    make_option("cpu, cuda, cuda:N or mps. By default the fastest available.", metavar="NAME"),
]
Precision = Annotated[
    str | None,
    make_option("bf16 or fp32. By default bf16 where the hardware has it.", metavar="NAME"),
]
Json = Annotated[
    bool, make_option("Print a JSON object for each artifact, with its summary.", "--json")
]
Seed = Annotated[
    int | None, make_option("The seed of every random draw. By default 0.", metavar="N")
]
Seeds = Annotated[
    str | None, make_option("A training for each seed, as in 0,1,2. By default 0.", metavar="LIST")
]
Split = Annotated[
    str | None,
    make_option(
        "seeded, by-image, a name from `fscli list splits`, or a directory of class lists.",
        metavar="NAME",
        topic="splits",
    ),
]
TensorBoard = Annotated[
    bool, make_option("Write the training curves to WORKDIR/tensorboard.", "--tensorboard")
]
Force = Annotated[
    bool, make_option("Compute a new artifact even if one exists, and keep both.", "--force")
]
Plugins = Annotated[
    list[str] | None,
    make_option(
        "A .py file or a package that an input needs. Can be repeated.", "--plugin", metavar="NAME"
    ),
]


def collect_settings(sets: list[str] | None, stage: str = "", **flags: Any) -> dict[str, Any]:
    """The `--set` values, under the flags that were given."""
    from fscli.config.resolver import FlagValue
    from fscli.settings import normalize_keys

    pairs = []
    for assignment in sets or ():
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, and '{assignment}' has no '='.")
        pairs.append((key.replace("-", "_").removeprefix(f"{stage}."), value))
    values = normalize_keys(pairs)
    if reserved := values.keys() & NOT_SETTINGS:
        raise UsageError(f"'{reserved.pop()}' is not a setting. Give it as an argument or a flag.")
    return values | {name: FlagValue(v) for name, v in normalize_keys(flags.items()).items()}

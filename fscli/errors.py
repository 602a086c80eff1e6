"""The errors that fscli explains to its user, in place of a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class FscliError(Exception):
    """Work failed for a reason that the message names."""

    exit_code = 1


class UsageError(FscliError):
    """The call or its input has a mistake. The message names the cause and the cure."""

    exit_code = 2


class NonFiniteError(FscliError):
    """A computation gave NaN or infinity."""


def make_unknown_name_error(
    noun: str, name: str, valid: Iterable[str], where: str = ""
) -> UsageError:
    """The error for a name that does not exist, with the nearest one that does.

    `where` says where to find the valid names, in place of a list of them.
    """
    choices = sorted(valid)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.6)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    where = where or f"Choose from: {format_truncated_list(choices, 40)}"
    return UsageError(f"Unknown {noun} '{name}'.{hint}\n{where}")


def format_truncated_list(items: Sequence[object], limit: int = 5) -> str:
    """The first few items, and a count of the rest."""
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + rest

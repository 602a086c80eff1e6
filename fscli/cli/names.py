"""The names that options take, for `list` and for the shell's completion."""

import importlib
from collections.abc import Callable

from fscli.store.artifacts import KIND_DIRECTORIES, UNFINISHED

NAME_TOPICS = ("methods", "backbones", "augmenters", "classifiers", "splits", "recipes")


def describe_names(topic: str) -> dict[str, str]:
    """Each name of a topic, with its one-line description."""
    if topic == "topics":
        return dict.fromkeys(
            ("artifacts", *KIND_DIRECTORIES.values(), UNFINISHED, *NAME_TOPICS), ""
        )
    if topic == "splits":
        from fscli.sources.split_assignment import BY_IMAGE, SEEDED
        from fscli.sources.splits import SPLIT_NAMES

        return SPLIT_NAMES | {
            SEEDED: "The classes at random, by the seed",
            BY_IMAGE: "The images of each class at random, for data with few classes",
        }
    if topic == "recipes":
        from fscli.config.recipes import find_shipped_recipes, load_recipe

        paths = find_shipped_recipes()
        return {name: load_recipe(path).description for name, path in paths.items()}
    registry = getattr(importlib.import_module(f"fscli.{topic}"), topic.upper())
    return {name: registry.get_summary(name) for name in registry.names()}


def make_completer(topic: str) -> Callable[[], list[str]]:
    return lambda: list(describe_names(topic))

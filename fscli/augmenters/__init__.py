"""Feature generators, one a file. `_interface.py` says what each provides."""

from fscli.config.registry import Registry

AUGMENTERS = Registry(__name__, "augmenter")

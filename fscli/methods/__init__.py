"""Training methods, one a file. `_interface.py` says what each provides."""

from fscli.config.registry import Registry

METHODS = Registry(__name__, "method")

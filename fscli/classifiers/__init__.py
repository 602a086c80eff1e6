"""Episode classifiers, one a file. `_interface.py` says what each provides."""

from fscli.config.registry import Registry

CLASSIFIERS = Registry(__name__, "classifier")

"""Networks from images to features, one a file. `_interface.py` says what each provides."""

from fscli.config.registry import Registry

BACKBONES = Registry(__name__, "backbone")

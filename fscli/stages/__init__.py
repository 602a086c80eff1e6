"""The stages, one a module. Their functions are the Python API."""

"""Checks that drive the stages on generated data: `check-component` and `doctor`."""

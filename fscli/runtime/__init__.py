"""Devices, precision, cores, ranks, progress and terminal output."""

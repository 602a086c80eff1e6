"""The figures of a report. These modules import matplotlib."""

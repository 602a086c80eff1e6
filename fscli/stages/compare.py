"""`compare`: whether results beat their baselines, over seeds and episodes together."""

from fscli.reporting.comparisons import Comparison, compare_results
from fscli.reporting.results import Paths, open_results


def compare(results: Paths, baseline: Paths) -> list[Comparison]:
    """Compare each procedure in `results` with each in `baseline` that has the same episodes."""
    return compare_results(open_results(results, "RESULT"), open_results(baseline, "--baseline"))

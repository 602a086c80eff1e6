"""Episodes: sampling, scoring, intervals and paired comparisons."""

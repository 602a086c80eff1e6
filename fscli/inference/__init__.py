"""Labeling images from a support set: the fitted predictor, sample selection and export."""

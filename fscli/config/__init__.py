"""Recipes, the settings resolver, and the lookup of components by name."""

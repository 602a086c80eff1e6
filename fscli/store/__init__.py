"""Artifacts, the workspace, identity, provenance and safe writes."""

"""Frozen, deterministic, cached features."""

"""Tests of actrec."""

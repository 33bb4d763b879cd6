"""Skeleton geometry and pose estimation."""

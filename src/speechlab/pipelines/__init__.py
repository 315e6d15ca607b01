"""Pipelines that combine two tasks."""

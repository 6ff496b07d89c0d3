"""Holds a deployed model against its source, on runtimes that are not ours."""

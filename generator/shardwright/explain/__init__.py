"""A plan for people and programs to read. Text, JSON and HTML all show the same `Report`."""

from shardwright.explain.report import Report, build_report

__all__ = ["Report", "build_report"]

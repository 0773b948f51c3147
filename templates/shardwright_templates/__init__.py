"""Jinja templates, and the runtime that is copied into each generated package."""

"""Reading, writing and caching files. Cheap to import, so that a run with nothing to do is quick."""

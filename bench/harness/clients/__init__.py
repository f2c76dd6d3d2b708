"""Programs that use a runtime through its Python package, each run in a fresh process."""

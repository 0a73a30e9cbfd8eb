"""Tasks, spec files, execution, and the front ends: the pytest plugin, CLI and Python API."""

"""Execution on Ray Tune. Only a child process imports Ray: see `executor`."""

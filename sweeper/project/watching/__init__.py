"""This folder goes on a run's PYTHONPATH, so its modules must hide none of the user's."""

"""Executing cases: jobs, worker processes and their scheduling."""

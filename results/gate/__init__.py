"""The regression gate. `policy.py` is its entry point."""

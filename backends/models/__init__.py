"""One module for each kind of model: its parameters, its limits, and how it is built."""

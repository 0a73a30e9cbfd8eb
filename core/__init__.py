"""Types and functions that the other layers share."""

"""Framework-independent network training: configuration, initial weights and batches."""

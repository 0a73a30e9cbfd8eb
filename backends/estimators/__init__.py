"""The built-in estimators: algorithms that scikit-learn lacks, behind its interface."""

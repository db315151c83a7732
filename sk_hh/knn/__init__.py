"""A chain of kNN classifiers whose rows are chosen by cooperating populations."""

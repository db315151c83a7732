"""The public solving functions and their results, which are independent of the backend."""

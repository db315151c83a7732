"""The three distance metrics. Each lists a query's nearest training rows."""

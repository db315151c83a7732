"""The HTML page that `sk-hh report` writes."""

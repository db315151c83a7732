"""Searches on leave-one-out votes: row masks, decision thresholds and prototypes."""

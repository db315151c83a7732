"""Run every solver on every instance, or the runs that a policy picks, into cost tables."""

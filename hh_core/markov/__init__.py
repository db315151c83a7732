"""Markov chains over operators, which are known only by number."""

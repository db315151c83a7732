""":class:`MarkovSearch`: a sequence-based selection hyper-heuristic for any solution type."""

"""The journal: a file of evaluations from which a run resumes."""

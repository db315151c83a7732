"""The backend of OR-Tools' CP-SAT, which translates and solves a model in a worker process."""

"""The data, meaning and decomposition of each constraint, independent of backends and formats.

Do not rename these modules, their classes or the classes' fields. The names are part of the digest
by which stored run directories identify a CSP in memory.
"""

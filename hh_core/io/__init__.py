"""File access: compression, atomic writes, locks and instance discovery."""

"""This machine: folders, child processes, imports and CANN."""

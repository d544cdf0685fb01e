"""Part of a test double: what the worker asks of Ascend's back end."""


def _is_auto_map_parallel_blocks_enabled():
    return False

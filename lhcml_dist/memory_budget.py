"""The size of the batches that the numerics put on a device. It shrinks each time the GPU runs out of memory."""

import gc
import sys

_MIN_FRACTION = 1 / 1024
_fraction = 1.0


def scale_to_budget(default_size: int) -> int:
    return max(1, int(default_size * _fraction))


def is_out_of_memory(error: BaseException) -> bool:
    return "torch" in sys.modules and isinstance(error, sys.modules["torch"].OutOfMemoryError)


def shrink_budget() -> bool:
    """Quarter this process's budget, unless it is at its minimum. Release the failed attempt's tensors first."""
    global _fraction
    gc.collect()
    sys.modules["torch"].cuda.empty_cache()
    if _fraction <= _MIN_FRACTION:
        return False
    _fraction /= 4
    return True

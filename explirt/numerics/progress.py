"""Progress bars."""

from typing import Any

_QUIET_SECONDS = 3.0


def progress_bar(description: str, progress: bool | None, total: int | None = None, unit: str = "step") -> Any:
    """Make a tqdm bar. With ``progress=None`` it appears only once the work has taken a few seconds."""
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # The monitor is a lasting thread, which makes forking unsafe.
    delay = _QUIET_SECONDS if progress is None else 0.0
    return tqdm(desc=description, total=total, unit=unit, leave=False, delay=delay, disable=progress is False)

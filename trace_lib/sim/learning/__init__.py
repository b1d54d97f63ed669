"""Learned scheduling policies: training, policy files, episodes and a Gymnasium environment."""

from importlib.util import find_spec
from typing import Any

from trace_lib.errors import TraceLibError
from trace_lib.sim.learning.episodes import Episode, play_episodes
from trace_lib.sim.learning.policy import LearnedPolicy, load_policy
from trace_lib.sim.learning.training import train

__all__ = ["Episode", "LearnedPolicy", "SchedulingEnv", "load_policy", "play_episodes", "train"]


def __getattr__(name: str) -> Any:
    if name != "SchedulingEnv":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if find_spec("gymnasium") is None:
        raise TraceLibError("The Gymnasium environment is an extra: pip install 'trace-lib[gym]'")
    from trace_lib.sim.learning.environment import SchedulingEnv

    return SchedulingEnv

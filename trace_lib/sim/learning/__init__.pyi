from .environment import SchedulingEnv as SchedulingEnv
from .playing import View as View
from .policy import Episode as Episode
from .policy import LearnedPolicy as LearnedPolicy
from .policy import load_policy as load_policy
from .policy import play_episodes as play_episodes
from .training import train as train

from .environment import SchedulingEnv as SchedulingEnv
from .environment import View as View
from .playing import Episode as Episode
from .policy import LearnedPolicy as LearnedPolicy
from .policy import load_policy as load_policy
from .policy import play_episodes as play_episodes
from .training import train as train

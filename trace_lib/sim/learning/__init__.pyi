from .environment import SchedulingEnv as SchedulingEnv
from .episodes import Episode as Episode
from .episodes import play_episodes as play_episodes
from .playing import View as View
from .policy import LearnedPolicy as LearnedPolicy
from .policy import load_policy as load_policy
from .training import train as train

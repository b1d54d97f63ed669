"""The names of `trace_lib.replay` that users find in `sim`. Only their first use imports it."""

from trace_lib.replay.compaction import compaction as compaction
from trace_lib.replay.replaying import Replay as Replay
from trace_lib.replay.replaying import replay as replay
from trace_lib.replay.replaying import replay_summary as replay_summary
from trace_lib.replay.replaying import replay_timeline as replay_timeline
from trace_lib.replay.stores import stored_workload as stored_workload
from trace_lib.replay.stores import write_store as write_store
from trace_lib.replay.what_if import Calibration as Calibration
from trace_lib.replay.what_if import calibrate as calibrate
from trace_lib.replay.what_if import what_if as what_if
from trace_lib.replay.what_if import what_if_effects as what_if_effects

"""Deadline packing: fit everything before a deadline, then shake the choices to shorten it."""

from bisect import bisect_left, bisect_right

import numpy as np

from trace_lib.moldable.instance import ROUNDING, Floats, Instance, cpu_work, lower_bound
from trace_lib.moldable.schedules import Plan, blocks_of

_STEP = 0.005
# The deviation of each retry's noise. Few tasks need a hard shake, and many a gentle one.
_NOISE = (0.6, 0.2, 0.6, 0.06) * 100

# A task, its device, its units in any order, its start and its end.
_Placement = tuple[int, str, list[int], float, float]


def pack(instance: Instance, seed: int) -> Plan:
    """Raise the deadline from the lower bound until all fits, then retry below the makespan."""
    # The tilt makes fewer cores win where the work differs only by rounding.
    work = cpu_work(instance) * (1 + ROUNDING * np.arange(instance.cores))
    bound = deadline = lower_bound(instance)
    calm = np.ones(instance.tasks)
    while (best := _Packer(instance, work, deadline).attempt(calm)) is None:
        deadline *= 1 + _STEP

    random = np.random.default_rng(seed)
    packer = None
    for sigma in _NOISE:
        if packer is None:
            deadline = (1 - _STEP) * max(end for *_, end in best)
            if deadline < bound:
                break
            packer = _Packer(instance, work, deadline)
        if shorter := packer.attempt(random.lognormal(0, sigma, instance.tasks)):
            best, packer = shorter, None
    return Plan([block for placement in best for block in blocks_of(*placement)])


class _Units:
    """Cores or GPUs in the order in which they become free, to be filled up to a deadline."""

    def __init__(self, device: str, count: int, deadline: float) -> None:
        self.device, self.deadline = device, deadline
        self.free_at = [0.0] * count
        self.numbers = list(range(count))[::-1]  # the last of equals is taken first

    def place(self, task: int, width: int, time: float) -> _Placement | None:
        """Best fit: take the units that become free latest, among those that meet the deadline."""
        free_at, numbers = self.free_at, self.numbers
        stop = bisect_right(free_at, self.deadline - time)
        if stop < width:
            return None
        start, taken = free_at[stop - 1], numbers[stop - width : stop]
        del free_at[stop - width : stop], numbers[stop - width : stop]
        end = start + time
        at = bisect_left(free_at, end)
        free_at[at:at], numbers[at:at] = [end] * width, taken
        return task, self.device, taken, start, end


class _Packer:
    """What all the attempts at one deadline share."""

    def __init__(self, instance: Instance, work: Floats, deadline: float) -> None:
        self.instance, self.work, self.deadline = instance, work, deadline
        # For monotone times, the least work means the fewest cores.
        in_time = np.where(instance.cpu_times <= deadline, work, np.inf)
        cheapest = np.arange(instance.tasks), in_time.argmin(axis=1)
        self.least_work = in_time[cheapest]
        width, on_cpu, on_gpu = cheapest[1] + 1, instance.cpu_times[cheapest], instance._on_gpu
        self.gpu_candidates = np.flatnonzero(on_gpu <= deadline)
        self.saving = self.least_work[self.gpu_candidates] / on_gpu[self.gpu_candidates]
        self.widest_first = np.lexsort((-on_cpu, -width)).tolist()
        self.width, self.on_cpu, self.on_gpu = width.tolist(), on_cpu.tolist(), on_gpu.tolist()

    def attempt(self, noise: Floats) -> list[_Placement] | None:
        """Place every task by the deadline, with each one's claim to a GPU scaled by `noise`."""
        instance = self.instance
        gpus = _Units("gpu", min(instance.gpus, instance.tasks), self.deadline)
        placed = {}
        for task in sorted(self._gpu_tasks(noise), key=self.on_gpu.__getitem__, reverse=True):
            if placement := gpus.place(task, 1, self.on_gpu[task]):
                placed[task] = placement
        cores = _Units("cpu", instance.cores, self.deadline)
        for task in self.widest_first:
            if task in placed:
                continue
            placement = (
                cores.place(task, self.width[task], self.on_cpu[task])
                or self._place_wider(task, cores)
                or gpus.place(task, 1, self.on_gpu[task])
            )
            if placement is None:
                return None
            placed[task] = placement
        return list(placed.values())

    def _gpu_tasks(self, noise: Floats) -> list[int]:
        claim = self.saving * noise[self.gpu_candidates]
        room, chosen = self.instance.gpus * self.deadline, []
        for task in self.gpu_candidates[np.argsort(-claim, kind="stable")].tolist():
            if self.on_gpu[task] <= room:
                room -= self.on_gpu[task]
                chosen.append(task)
        return chosen

    def _place_wider(self, task: int, cores: _Units) -> _Placement | None:
        times = self.instance.cpu_times[task]
        work = np.where(cores.free_at <= self.deadline - times, self.work[task], np.inf)
        column = int(work.argmin())
        return cores.place(task, column + 1, times.item(column))

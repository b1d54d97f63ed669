"""A small event simulator in plain Python, to hold the engine against."""

import bisect
import heapq
from types import SimpleNamespace


def fits(demand, free):
    return demand[0] <= free[0] and demand[1] <= free[1] and demand[2] <= free[2]


def plus(amounts, demand, sign=1):
    return [amounts[r] + sign * demand[r] for r in range(3)]


class Plain:
    """`rows` lists (job, task, instance, attempt, machine, start, end, outcome) once it has run."""

    def __init__(self, workload, policy, preempt=False):
        self.policy, self.preempt = policy, preempt
        self.capacity = workload.cluster.machines[["cpu", "memory", "disk"]].to_numpy().tolist()
        self.free = [list(amounts) for amounts in self.capacity]
        self.tasks = [
            SimpleNamespace(**{"parents": (), **task}, row=row, children=[], retries=[], slots=[])
            for row, task in enumerate(workload.tasks.to_dict("records"))
        ]
        named = {(task.job, task.task): task for task in self.tasks}
        for task in self.tasks:
            task.demand = (task.cpu, task.memory, task.disk)
            task.waiting = task.unfinished = task.instances
            task.started, task.unmet, task.tried = 0, 1 + len(task.parents), False
            for parent in task.parents:
                named[task.job, parent].children.append(task)
        self.now, self.queue, self.running, self.rows = 0, [], [], []

    def run(self):
        arrivals = self.tasks[::-1]
        serve = getattr(self, self.policy, self.first_fit)
        while arrivals or self.running:
            ends = [self.running[0][0]] if self.running else []
            self.now = min(ends + [task.submit for task in arrivals[-1:]])
            self.released = set()
            while self.running and self.running[0][0] == self.now:
                _, _, task, machine = heapq.heappop(self.running)
                self.free[machine] = plus(self.free[machine], task.demand)
                task.unfinished -= 1
                self.released.add(machine)
                for child in () if task.unfinished else task.children:
                    self.meet(child)
            while arrivals and arrivals[-1].submit == self.now:
                self.meet(arrivals.pop())
            serve()
            self.queue = [task for task in self.queue if task.waiting]
        return self.rows

    def meet(self, task):
        task.unmet -= 1
        if not task.unmet:
            self.enqueue(task)

    def enqueue(self, task):
        bisect.insort(self.queue, task, key=self.order)

    def order(self, task):
        key = {"sjf": task.estimate, "longest_first": -task.estimate}.get(self.policy, 0)
        return (
            -task.priority,
            -self.chain(task) if self.policy == "critical_path" else key,
            task.row,
        )

    def chain(self, task):
        return task.estimate + max(map(self.chain, task.children), default=0)

    def start(self, task, machine):
        instance, attempt = task.retries.pop() if task.retries else (task.started, 0)
        task.started += not attempt
        task.waiting -= 1
        self.free[machine] = plus(self.free[machine], task.demand, -1)
        end = self.now + task.duration
        heapq.heappush(self.running, (end, len(self.rows), task, machine))
        self.rows.append((task.job, task.task, instance, attempt, machine, self.now, end, "FINISH"))

    def pairs(self):
        return [
            (task, machine)
            for task in self.queue
            for machine, free in enumerate(self.free)
            if task.waiting and fits(task.demand, free)
        ]

    def first_fit(self):
        if self.preempt:
            while any(task.waiting and self.start_or_evict(task) for task in self.queue):
                self.queue = [task for task in self.queue if task.waiting]
            return
        freed = sorted(self.released)
        for task in self.queue:
            for machine in freed if task.tried else range(len(self.free)):
                while task.waiting and fits(task.demand, self.free[machine]):
                    self.start(task, machine)
            task.tried = True

    def start_or_evict(self, task):
        for limit in sorted({t.priority for t in self.tasks if t.priority <= task.priority}):
            for machine, room in enumerate(self.free):
                victims = [r for r in self.running if r[3] == machine and r[2].priority < limit]
                for victim in victims:
                    room = plus(room, victim[2].demand)
                if fits(task.demand, room):
                    for victim in sorted(victims, key=lambda r: (r[2].priority, -r[1])):
                        amounts = zip(
                            victim[2].demand, self.free[machine], task.demand, strict=True
                        )
                        if any(held and free < needed for held, free, needed in amounts):
                            self.evict(victim)
                    self.start(task, machine)
                    return True
        return False

    def evict(self, victim):
        _, row, task, machine = victim
        self.running.remove(victim)
        heapq.heapify(self.running)
        self.free[machine] = plus(self.free[machine], task.demand)
        self.rows[row] = (*self.rows[row][:6], self.now, "EVICT")
        task.retries.append((self.rows[row][2], self.rows[row][3] + 1))
        task.waiting += 1
        if all(task is not queued for queued in self.queue):
            self.enqueue(task)

    def greedy(self, cost):
        while pairs := self.pairs():
            self.start(*min(pairs, key=lambda pair: (-pair[0].priority, cost(*pair))))

    def shares(self, amounts):
        return [amounts[r] / max(machine[r] for machine in self.capacity) for r in (0, 1)]

    def best_fit(self):
        self.greedy(lambda task, machine: (task.row, sum(self.shares(self.free[machine]))))

    def tetris(self):
        def cost(task, machine):
            (a, b), (x, y) = self.shares(self.free[machine]), self.shares(task.demand)
            return -(a * x + b * y), machine

        self.greedy(cost)

    def drf(self):
        def dominant_share(task, _):
            held = [other.demand for _, _, other, _ in self.running if other.job == task.job]
            return max(sum(d[r] for d in held) / sum(c[r] for c in self.capacity) for r in range(3))

        self.greedy(dominant_share)

    def fcfs(self):
        for task in self.queue:
            for machine in range(len(self.free)):
                while task.waiting and fits(task.demand, self.free[machine]):
                    self.start(task, machine)
            if task.waiting:
                return task
        return None

    def spans(self):
        return [(0, self.rows[row][5] + t.estimate, t.demand) for _, row, t, _ in self.running]

    def free_at(self, time, spans):
        free = self.capacity[0]
        for start, end, demand in spans:
            free = plus(free, demand, -(start <= time < end))
        return free

    def earliest(self, task, spans):
        for time in sorted({self.now, *(end for _, end, _ in spans)}):
            checks = [time, *(s for s, _, _ in spans if time < s < time + task.estimate)]
            if all(fits(task.demand, self.free_at(check, spans)) for check in checks):
                return time

    def easy(self):
        if head := self.fcfs():
            shadow = self.earliest(head, self.spans())
            for task in self.queue:
                while task.waiting and fits(task.demand, self.free[0]):
                    trial = [*self.spans(), (0, self.now + task.estimate, task.demand)]
                    if self.earliest(head, trial) > shadow:
                        break
                    self.start(task, 0)

    def conservative(self):
        def reserve(task, i):
            others = [
                (time, time + other.estimate, other.demand)
                for other in self.queue
                for j, time in enumerate(other.slots)
                if other is not task or i != j
            ]
            return self.earliest(task, self.spans() + others)

        for task in self.queue if self.released else ():
            for i in range(len(task.slots)):
                task.slots[i] = reserve(task, i)
        for task in self.queue:
            while len(task.slots) < task.waiting:
                task.slots.append(reserve(task, None))
        for task in self.queue:
            for _ in range(task.slots.count(self.now)):
                task.slots.remove(self.now)
                self.start(task, 0)

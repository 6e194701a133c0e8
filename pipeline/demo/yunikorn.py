"""YuniKorn runs applications in a tree of queues, each with a limit."""

from collections import Counter
from dataclasses import dataclass, field

from pipeline.demo.world import Life, World, stay

NODES = 12
PODS_PER_NODE = 8
POD = {"pods": 1, "vcore": 2000, "memory": 4 << 30}
RANGES = ["[0,10%]", *(f"({low}%,{low + 10}%]" for low in range(10, 100, 10))]
PATIENCE_SECONDS = 30.0


@dataclass
class Queue:
    """Its amounts are in pods, which are all of one size. A `most_apps` of 0 is no limit."""

    path: str
    most: int
    guaranteed: int = 0
    most_apps: int = 0
    parent: "Queue | None" = None
    pods: Counter[str] = field(default_factory=Counter)
    apps: Counter[str] = field(default_factory=Counter)

    def has_room(self, pods: int) -> bool:
        fits = self.pods["allocated"] + pods <= self.most and not 0 < self.most_apps <= self.apps["running"]
        return fits and (self.parent is None or self.parent.has_room(pods))


class YuniKorn:
    def __init__(self, world: World) -> None:
        self._world = world
        self._root = root = Queue("root", NODES * PODS_PER_NODE)
        self._leaves = [
            Queue("root.etl", 48, 16, 12, root),
            Queue("root.training", 24, 12, 3, root),
            Queue("root.reports", 32, 8, 0, root),
        ]
        self._nodes = [0] * NODES
        self._apps: Counter[str] = Counter(running=0, completing=0, completed=0)
        for queue in (root, *self._leaves):
            self._configure(queue)
        world.arrivals(0.9, lambda: self._application(world.random.choice(self._leaves)))
        world.start(self._sandbox())
        world.every(5.0, self._report)

    def _configure(self, queue: Queue) -> None:
        for state, pods in {"max": queue.most, "guaranteed": queue.guaranteed}.items():
            self._resources(queue, state, pods)
        self._world.yunikorn_queue_max_running_apps(queue=queue.path, value=queue.most_apps)

    def _report(self) -> None:
        for state, apps in self._apps.items():
            self._world.yunikorn_applications(state=state, value=apps)
        usage = Counter(max(10 * pods - 1, 0) // PODS_PER_NODE for pods in self._nodes)
        for resource in ("vcore", "memory"):
            for index, name in enumerate(RANGES):
                self._world.yunikorn_node_usage(resource=resource, range=name, value=usage[index])

    def _sandbox(self) -> Life:
        """A dynamic queue, which goes when its application has."""
        while True:
            queue = Queue("root.sandbox", 8, parent=self._root)
            self._resources(queue, "max", queue.most)
            yield from self._application(queue)
            self._world.yunikorn_queue_removed(queue=queue.path)
            yield self._world.about(20)

    def _application(self, queue: Queue) -> Life:
        world, pods = self._world, self._world.random.randint(1, 8)
        world.yunikorn_application_submitted(result="new")
        if world.chance(0.04):
            world.yunikorn_application_submitted(result="rejected")
            self._move(queue, None, "rejected")
            return
        world.yunikorn_application_submitted(result="accepted")
        self._move(queue, None, "accepted")
        self._change(queue, "pending", pods)
        withdrawn = world.now + PATIENCE_SECONDS
        while not queue.has_room(pods) and world.now < withdrawn:
            world.yunikorn_trypreemption_latency(duration_seconds=world.about(0.0004))
            yield 1.0
        self._change(queue, "pending", -pods)
        if queue.has_room(pods):
            yield from self._run(queue, pods)
            self._move(queue, "running", "completing")
        else:
            self._move(queue, "accepted", "completing")
        yield from stay(self._apps, "completing", 3.0)
        self._move(queue, "completing", "completed")
        self._apps["completed"] += 1

    def _run(self, queue: Queue, pods: int) -> Life:
        world, nodes = self._world, []
        for _ in range(pods):
            nodes.append(
                world.random.choice([n for n, held in enumerate(self._nodes) if held < PODS_PER_NODE])
            )
            self._nodes[nodes[-1]] += 1
            world.yunikorn_trynode_latency(duration_seconds=(trying := world.about(0.0003)))
            world.yunikorn_scheduling_latency(duration_seconds=round(trying + world.about(0.001), 6))
            world.yunikorn_container_allocation(state="allocated")
        self._change(queue, "allocated", pods)
        self._move(queue, "accepted", "running")
        yield from stay(self._apps, "running", world.about(8))
        for node in nodes:
            self._nodes[node] -= 1
        world.yunikorn_container_allocation(state="released", count=pods)
        self._change(queue, "allocated", -pods)

    def _move(self, queue: Queue, before: str | None, after: str) -> None:
        """Applications count in their own queue only."""
        for state, change in ((before, -1), (after, 1)):
            if state:
                queue.apps[state] += change
                self._world.yunikorn_queue_apps(queue=queue.path, state=state, value=queue.apps[state])

    def _change(self, queue: Queue, state: str, pods: int) -> None:
        """Resources roll up into every ancestor."""
        queue.pods[state] += pods
        self._resources(queue, state, queue.pods[state])
        if queue.parent:
            self._change(queue.parent, state, pods)

    def _resources(self, queue: Queue, state: str, pods: int) -> None:
        resources = {name: amount * pods for name, amount in POD.items() if pods}
        self._world.yunikorn_queue_resources(queue=queue.path, state=state, resources=resources)

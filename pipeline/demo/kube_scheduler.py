"""kube-scheduler finds nodes for pods, while a bridge reports those that wait."""

from dataclasses import dataclass

from pipeline.demo.world import Life, World

NODES = 40
PROFILES = ("default-scheduler", "batch")
FILTERS = ("TaintToleration", "NodeAffinity", "NodeResourcesFit", "VolumeBinding")
SCORES = ("TaintToleration", "NodeAffinity", "NodeResourcesFit")
POINT_SECONDS = {"Filter": 0.0012, "PostFilter": 0.002, "Score": 0.0006, "Bind": 0.009}
MOST_ATTEMPTS_NAMED = 15


@dataclass(eq=False)
class Pod:
    profile: str
    created: float
    # Plugins that have nothing to do with this pod.
    skips: tuple[str, ...]
    queue: str = "active"
    attempts: int = 0

    @property
    def visible_state(self) -> str:
        return "gated" if self.queue == "gated" else "unschedulable" if self.attempts else "new"


class KubeScheduler:
    def __init__(self, world: World) -> None:
        self._world = world
        self._waiting: list[Pod] = []
        world.kubernetes_bridge_started()
        world.arrivals(3.0, self._pod)
        world.every(2.0, self._report)

    def _report(self) -> None:
        world = self._world
        for queue in ("active", "backoff", "unschedulable", "gated"):
            world.scheduler_pending_pods(queue=queue, value=sum(pod.queue == queue for pod in self._waiting))
        for state in ("new", "unschedulable", "gated"):
            pods = [pod for pod in self._waiting if pod.visible_state == state]
            ages = {p: [round(world.now - pod.created) for pod in pods if pod.profile == p] for p in PROFILES}
            world.kubernetes_waiting_pods(state=state, pods={p: len(ages[p]) for p in ages})
            world.kubernetes_oldest_waiting_pod(state=state, ages={p: max(ages[p], default=0) for p in ages})

    def _pod(self) -> Life:
        world = self._world
        skips = tuple(plugin for plugin in ("NodeAffinity", "VolumeBinding") if world.chance(0.75))
        pod, event = Pod(PROFILES[world.chance(0.3)], world.now, skips), "PodAdd"
        self._waiting.append(pod)
        if world.chance(0.04):
            yield self._enqueue(pod, "gated", event, 15)
            event = "UnscheduledPodUpdate"
        admitted, is_large = world.now, world.chance(0.12)
        yield self._enqueue(pod, "active", event, 0.1)
        while (result := self._attempt(pod, fits=not is_large or world.chance(0.4))) != "scheduled":
            event = "ScheduleAttemptFailure"
            if result == "unschedulable":
                yield self._enqueue(pod, "unschedulable", event, 5)
                event = "AssignedPodDelete"
            yield self._enqueue(pod, "backoff", event, min(2 ** (pod.attempts - 1), 10))
            yield self._enqueue(pod, "active", "BackoffComplete", 0.1)
        self._waiting.remove(pod)
        world.scheduler_pod_attempts(attempts=pod.attempts)
        world.scheduler_pod_scheduled(
            attempts=str(pod.attempts) if pod.attempts < MOST_ATTEMPTS_NAMED else f"{MOST_ATTEMPTS_NAMED}+",
            duration_seconds=round(world.now - admitted, 6),
            total_duration_seconds=round(world.now - pod.created, 6),
        )

    def _enqueue(self, pod: Pod, queue: str, event: str, usual_wait: float) -> float:
        pod.queue = queue
        self._world.scheduler_pod_queued(queue=queue, event=event)
        return self._world.about(usual_wait)

    def _attempt(self, pod: Pod, fits: bool) -> str:
        world = self._world
        pod.attempts += 1
        seconds, nodes = self._prepare(pod, "PreFilter", FILTERS[1:]), NODES
        # A node that one plugin refuses is not shown to the next.
        for plugin in FILTERS:
            if nodes and plugin not in pod.skips:
                self._evaluated(pod, plugin, "Filter", count=nodes)
                nodes = world.random.randint(nodes // 2, nodes) if fits or plugin != "NodeResourcesFit" else 0
        seconds += self._point(pod, "Filter", "Success")
        if nodes > 1:
            seconds += self._prepare(pod, "PreScore", SCORES)
            for plugin in SCORES:
                if plugin not in pod.skips:
                    self._evaluated(pod, plugin, "Score", count=nodes)
            seconds += self._point(pod, "Score", "Success")
        world.scheduler_algorithm(duration_seconds=round(seconds, 6))
        result, more = self._bind(pod) if nodes else self._preempt(pod)
        world.scheduler_attempt(result=result, profile=pod.profile, duration_seconds=round(seconds + more, 6))
        return result

    def _prepare(self, pod: Pod, point: str, plugins: tuple[str, ...]) -> float:
        for plugin in plugins:
            self._evaluated(pod, plugin, point, status="Skip" if plugin in pod.skips else "Success")
        return self._point(pod, point, "Success")

    def _preempt(self, pod: Pod) -> tuple[str, float]:
        world = self._world
        world.scheduler_preemption_attempt()
        if made_room := world.chance(0.3):
            world.scheduler_preemption_victims(victims=world.random.randint(1, 5))
        return "unschedulable", self._point(pod, "PostFilter", "Success" if made_room else "Unschedulable")

    def _bind(self, pod: Pod) -> tuple[str, float]:
        world = self._world
        seconds = self._point(pod, "Reserve", "Success")
        if "VolumeBinding" not in pod.skips:
            seconds += (binding := world.about(0.05))
            world.scheduler_volume_scheduling(operation="bind", duration_seconds=binding)
        if world.chance(0.01):
            return "error", seconds + self._point(pod, "Bind", "Error")
        return "scheduled", seconds + self._point(pod, "Bind", "Success")

    def _evaluated(
        self, pod: Pod, plugin: str, point: str, status: str | None = None, count: int | None = None
    ) -> None:
        self._world.scheduler_plugin_evaluated(
            plugin=plugin, extension_point=point, profile=pod.profile, status=status, count=count
        )

    def _point(self, pod: Pod, point: str, status: str) -> float:
        seconds = self._world.about(POINT_SECONDS.get(point, 0.0002))
        self._world.scheduler_extension_point(
            extension_point=point, status=status, profile=pod.profile, duration_seconds=seconds
        )
        return seconds

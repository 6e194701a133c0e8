"""Karmada places bindings on member clusters."""

from collections import Counter

from pipeline.demo.world import Life, World, stay

MEMBERS = 3
PLUGINS = {
    "Filter": ("APIEnablement", "TaintToleration", "ClusterAffinity"),
    "Score": ("ClusterAffinity", "ClusterLocality"),
}


class Karmada:
    def __init__(self, world: World) -> None:
        self._world = world
        self._queues: Counter[str] = Counter(active=0, backoff=0, unschedulable=0)
        world.arrivals(2.0, self._binding)
        world.every(2.0, self._report)

    def _report(self) -> None:
        for queue, bindings in self._queues.items():
            self._world.karmada_pending_bindings(queue=queue, value=bindings)

    def _binding(self) -> Life:
        world = self._world
        cause = world.pick(BindingAdd=5, BindingUpdate=4, ClusterChanged=1)
        kind = "ScaleSchedule" if cause == "BindingUpdate" else "ReconcileSchedule"
        world.karmada_binding_queued(event=cause)
        while True:
            yield from stay(self._queues, "active", world.about(0.4))
            fits = not world.chance(0.08)
            seconds = self._choose(fits) + world.about(0.02)
            failed = not fits or world.chance(0.02)
            # Karmada has no "unschedulable" result: a binding that fits nowhere is an error.
            world.karmada_schedule_attempt(
                result="error" if failed else "scheduled",
                schedule_type=kind,
                duration_seconds=round(seconds, 6),
            )
            if not failed:
                return
            world.karmada_binding_queued(event="ScheduleAttemptFailure")
            yield from stay(self._queues, "backoff" if fits else "unschedulable", world.about(6))

    def _choose(self, fits: bool) -> float:
        """Filter runs once per member cluster. A step is observed even when it fails."""
        world = self._world
        steps = {"Filter": sum(self._run("Filter", fits) for _ in range(MEMBERS)) + world.about(0.001)}
        if fits:
            steps["Score"] = self._run("Score", fits) + world.about(0.001)
            steps |= {"Select": world.about(0.004), "AssignReplicas": world.about(0.012)}
        for step, seconds in steps.items():
            world.karmada_schedule_step(schedule_step=step, duration_seconds=round(seconds, 6))
        return sum(steps.values())

    def _run(self, point: str, fits: bool) -> float:
        """The first plugin that refuses ends the extension point."""
        world, total, result = self._world, 0.0, "Success"
        for plugin in PLUGINS[point]:
            result = "Unschedulable" if plugin == "TaintToleration" and not fits else "Success"
            total += (seconds := world.about(0.00008))
            world.karmada_plugin_executed(
                plugin=plugin, extension_point=point, result=result, duration_seconds=seconds
            )
            if result != "Success":
                break
        world.karmada_extension_point(extension_point=point, result=result, duration_seconds=round(total, 6))
        return total

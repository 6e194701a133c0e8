"""The Kubernetes Job controller runs pods until enough succeed, or too many fail."""

from pipeline.demo.world import Life, World

BACKOFF_LIMIT = 2
SYNC_SECONDS = {"pods_created": 0.04, "pods_deleted": 0.03, "tracking": 0.012, "reconciling": 0.002}


class JobController:
    def __init__(self, world: World) -> None:
        self._world = world
        world.arrivals(1.2, self._job)
        # The controller leaves such a Job alone, so it has no syncs.
        world.every(25.0, lambda: world.job_externally_managed(controller_name="kueue.x-k8s.io/multikueue"))

    def _job(self) -> Life:
        world = self._world
        mode, to_do = world.pick(NonIndexed=3, Indexed=2), world.random.randint(1, 6)
        failure_rate, failures = 0.7 if world.chance(0.15) else 0.03, 0
        deadline = world.now + (5 if world.chance(0.08) else 600)
        while to_do and failures <= BACKOFF_LIMIT:
            yield from self._sync(mode, "pods_created")
            yield world.about(0.5)
            yield from self._sync(mode, "reconciling")
            yield world.about(2.5)
            if world.now > deadline:
                yield from self._sync(mode, "pods_deleted")
                yield from self._pod_ended(mode, "failed")
                break
            failed = world.chance(failure_rate)
            yield from self._pod_ended(mode, "failed" if failed else "succeeded")
            failures, to_do = failures + failed, to_do - (not failed)
        reason = "BackoffLimitExceeded" if failures > BACKOFF_LIMIT else "DeadlineExceeded"
        uid = f"{world.random.getrandbits(64):016x}"
        # A publisher that restarts may say this twice. The id makes it count once.
        for _ in range(1 + world.chance(0.05)):
            world.job_finished(
                completion_mode=mode,
                result="failed" if to_do else "succeeded",
                reason=reason if to_do else "CompletionsReached",
                id=uid,
            )

    def _pod_ended(self, mode: str, result: str) -> Life:
        world = self._world
        world.job_tracking_finalizer(event="add")
        yield world.about(0.5)
        yield from self._sync(mode, "tracking")
        world.job_tracking_finalizer(event="delete")
        world.job_pods_finished(completion_mode=mode, result=result)
        if mode == "Indexed" and result == "succeeded":
            world.job_indexes_finished(status=result, backoff_limit="global")

    def _sync(self, mode: str, action: str) -> Life:
        world = self._world
        while True:
            failed = world.chance(0.02)
            world.job_synced(
                completion_mode=mode,
                result="error" if failed else "success",
                action=action,
                duration_seconds=world.about(SYNC_SECONDS[action]),
            )
            if not failed:
                return
            yield world.about(1)

"""A Mesos framework holds offers until it launches on them or they lapse."""

from pipeline.demo.world import Life, World

AGENTS = 6
OFFER_SECONDS = 5.0


class MesosFramework:
    def __init__(self, world: World) -> None:
        self._world = world
        world.arrivals(6.0, self._offer)

    def _offer(self) -> Life:
        world = self._world
        host = f"agent-{world.random.randint(1, AGENTS)}"
        if world.chance(0.05):
            # An incompatible offer is never stored, so it does not count as received.
            world.mesos_offer_declined(hostname=host, reason="compat")
            return
        world.mesos_offer_received(hostname=host)
        fate = world.pick(launched=11, released=2, expired=6, rescinded=1)
        yield world.about(0.5)
        if fate in ("launched", "released"):
            world.mesos_offer_acquired(hostname=host)
            if fate == "launched":
                return
            yield world.about(0.2)
            world.mesos_offer_released(hostname=host)
        if fate != "rescinded":
            yield OFFER_SECONDS
        # Clean-up claims the offer before it hands it back.
        world.mesos_offer_acquired(hostname=host)
        world.mesos_offer_declined(hostname=host, reason="rescinded" if fate == "rescinded" else "expired")

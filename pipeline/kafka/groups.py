"""Who in a consumer group has which partition."""

from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from aiokafka.protocol.admin import DescribeGroupsRequest
from aiokafka.protocol.coordination import FindCoordinatorRequest

from pipeline.events.records import Partition
from pipeline.kafka.connections import Connections, failure_of

GROUP_COORDINATOR = 0


async def owners(connections: Connections, group: str) -> dict[Partition, str]:
    """Each owner's client id. There are none during a rebalance. Raises Unavailable or Refused."""
    doing = f"describe consumer group {group}"
    coordinator = await connections.ask_any(FindCoordinatorRequest(group, GROUP_COORDINATOR), doing)
    if coordinator.error_code:
        raise failure_of(coordinator.error_code, doing)
    answer = await connections.ask(
        (coordinator.host, coordinator.port), DescribeGroupsRequest([group]), doing
    )
    code, *_, members = answer.groups[0]
    if code:
        raise failure_of(code, doing)
    return {
        Partition(topic, number): client
        for _, client, _, _, assignment in members
        if assignment
        for topic, number in ConsumerProtocolMemberAssignment.decode(assignment).partitions()
    }

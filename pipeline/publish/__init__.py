"""Publishes a scheduler's events to Kafka without ever making the scheduler wait."""

from pipeline.kafka.settings import KafkaSettings
from pipeline.publish.publisher import Publisher, timed
from pipeline.publish.sender import Stats

__all__ = ["KafkaSettings", "Publisher", "Stats", "timed"]

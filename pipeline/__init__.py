"""schedmetrics: exact Prometheus metrics from scheduler events on Kafka."""

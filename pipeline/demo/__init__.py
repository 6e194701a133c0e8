"""Simulated schedulers, and a broker to run them against where there is no Kafka."""

"""A running replica: the tasks that move events and records between Kafka and the fold."""

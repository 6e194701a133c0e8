"""Job and scheduling metrics from what the API server shows of Jobs and pods."""

# yaml-language-server: $schema=../docs/rules.schema.json
#
# A made-up batch scheduler, whose events are in batch-events.jsonl. docs/tutorial.md builds this file.
fields: {time: at}

metrics:
  - name: batch_tasks_finished_total
    type: counter
    help: Tasks that finished.
    match: {kind: TaskFinished}
    labels: [task.queue, outcome]
    values: {outcome: [ok, failed]}
    start_at_zero: [outcome]

  - name: batch_task_runtime_seconds
    type: histogram
    help: Time that a task ran.
    match: {kind: TaskFinished}
    labels: [task.queue]
    value: runtime_ms
    scale: 0.001
    buckets: [1, 10, 60]

  - name: batch_task_wait_seconds
    type: histogram
    help: Time from a task's being queued to its start.
    match: {kind: TaskStarted}
    since: {match: {kind: TaskQueued}}
    key: task.id
    labels: [task.queue]
    buckets: [1, 10, 60]

tests:
  - name: a task waits, runs and fails
    events:
      - {kind: TaskQueued, at: "2026-03-02T09:00:00Z", task: {id: t1, queue: video}}
      - {kind: TaskStarted, at: "2026-03-02T09:00:04Z", task: {id: t1, queue: video}}
      - {kind: TaskFinished, task: {id: t1, queue: video}, outcome: failed, runtime_ms: 700}
    expect:
      - batch_task_wait_seconds_sum{queue="video"} 4
      - batch_task_runtime_seconds_sum{queue="video"} 0.7
      - batch_tasks_finished_total{queue="video",outcome="failed"} 1
      - batch_tasks_finished_total{queue="video",outcome="ok"} 0

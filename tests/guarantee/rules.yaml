fields: {id: id, time: time}
metrics:
  - {name: done_total, type: counter, match: {type: done}, labels: [queue]}
  - {name: done_seconds, type: histogram, match: {type: done}, labels: [queue], value: seconds, buckets: [1, 4]}
  - {name: retries_total, type: counter, match: {type: retried}, labels: [queue], value: retries, key: task}
  - {name: depth, type: gauge, match: {type: depth}, labels: [queue], value: depth}
  - name: wait_seconds
    type: histogram
    match: {type: started}
    since: {match: {type: queued}}
    key: task
    labels: [queue]
    buckets: [1, 4]

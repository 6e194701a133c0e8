# yaml-language-server: $schema=../docs/rules.schema.json
#
# Kubernetes Events, as Fluent Bit (kubernetes_events input) or kubernetes-event-exporter (Kafka sink, no
# layout) puts them on Kafka. Notifications from a watch, {"type": "ADDED", "object": {...}}, work too.
#
# These are counts of what was reported, which is a lower bound on what happened:
# - Kubernetes rate-limits Events for each object, so a large Job can lose even its Completed. kube-scheduler
#   reports further repeats only every 30 minutes. `schedmetrics bridge kubernetes` counts Jobs exactly.
# - kubernetes-event-exporter sends no updates, and nor does Fluent Bit with its `db` option on. Then each
#   Event counts as often as it had occurred when it was first sent.
fields:
  cluster: [clusterName, cluster]   # the exporter's own field, or one that a Fluent Bit filter adds

metrics:
  - name: kubernetes_events_total
    type: counter
    help: Occurrences that Kubernetes Events reported.
    match: {type: [Normal, Warning]}
    # The second of each pair is the name in events.k8s.io/v1.
    labels:
      type: type
      reason: reason
      kind: [involvedObject.kind, regarding.kind]
      namespace: [involvedObject.namespace, regarding.namespace]
      component: [reportingComponent, reportingController, source.component]
    # A repeat raises the count on the same Event, which is then sent again, as it is when the sender
    # restarts. With a key, only growth is added. Controllers write count, and kube-scheduler series.count.
    key: metadata.uid
    value: [series.count, count, deprecatedCount]
    defaults: {count: 1, object.count: 1, reason: null, kind: null, namespace: null, component: null}
    also_from:
      # DELETED says that an Event has expired, not that it occurred.
      - match: {type: [ADDED, MODIFIED], object.type: [Normal, Warning]}
        labels:
          type: object.type
          reason: object.reason
          kind: [object.involvedObject.kind, object.regarding.kind]
          namespace: [object.involvedObject.namespace, object.regarding.namespace]
          component: [object.reportingComponent, object.reportingController, object.source.component]
        key: object.metadata.uid
        value: [object.series.count, object.count, object.deprecatedCount]

tests:
  - name: Fluent Bit sends an Event again as its count rises, and once more after a restart
    events: |
      {"@timestamp":1767225600.0,"metadata":{"uid":"a"},"type":"Warning","reason":"BackOff","count":1,"source":{"component":"kubelet"},"reportingComponent":"","involvedObject":{"kind":"Pod","namespace":"shop"}}
      {"@timestamp":1767225660.0,"metadata":{"uid":"a"},"type":"Warning","reason":"BackOff","count":5,"source":{"component":"kubelet"},"reportingComponent":"","involvedObject":{"kind":"Pod","namespace":"shop"}}
      {"@timestamp":1767225660.0,"metadata":{"uid":"a"},"type":"Warning","reason":"BackOff","count":5,"source":{"component":"kubelet"},"reportingComponent":"","involvedObject":{"kind":"Pod","namespace":"shop"}}
    expect:
      - kubernetes_events_total{type="Warning",reason="BackOff",kind="Pod",namespace="shop",component="kubelet"} 5

  - name: kube-scheduler writes no count, and one pod can have several Events
    events:
      - &unschedulable
        metadata: {uid: b}
        type: Warning
        reason: FailedScheduling
        source: {}
        firstTimestamp: null
        eventTime: "2026-01-01T00:00:00.515243Z"
        reportingComponent: default-scheduler
        involvedObject: {kind: Pod, namespace: shop, name: web-0}
      - {<<: *unschedulable, series: {count: 2}}
      - {<<: *unschedulable, metadata: {uid: c}}
    expect:
      - kubernetes_events_total{type="Warning",reason="FailedScheduling",kind="Pod",namespace="shop",component="default-scheduler"} 3

  - name: the exporter names the cluster, or leaves the name empty, and a node has no namespace
    events:
      - &node
        metadata: {uid: d, namespace: default}
        type: Normal
        reason: NodeNotReady
        count: 1
        source: {component: node-controller}
        clusterName: east
        involvedObject: {kind: Node, name: n1, labels: {kubernetes.io/os: linux}, deleted: false}
      - {<<: *node, metadata: {uid: e}, clusterName: ""}
    expect:
      - kubernetes_events_total{cluster="east",type="Normal",reason="NodeNotReady",kind="Node",component="node-controller"} 1
      - kubernetes_events_total{type="Normal",reason="NodeNotReady",kind="Node",component="node-controller"} 1

  - name: a watch of events.k8s.io, where an expiry is no occurrence
    events:
      - type: MODIFIED
        object: &watched
          metadata: {uid: f}
          type: Warning
          reason: FailedScheduling
          series: {count: 2}
          reportingController: default-scheduler
          regarding: {kind: Pod, namespace: shop}
      - {type: DELETED, object: {<<: *watched, metadata: {uid: g}}}
    expect:
      - kubernetes_events_total{type="Warning",reason="FailedScheduling",kind="Pod",namespace="shop",component="default-scheduler"} 2

package main

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type event struct {
	Type           string             `json:"type"`
	Cluster        string             `json:"cluster"`
	Result         string             `json:"result"`
	ScheduleType   string             `json:"schedule_type"`
	ScheduleStep   string             `json:"schedule_step"`
	Event          string             `json:"event"`
	CompletionMode string             `json:"completion_mode"`
	Action         string             `json:"action"`
	Reason         string             `json:"reason"`
	Hostname       string             `json:"hostname"`
	Plugin         string             `json:"plugin"`
	ExtensionPoint string             `json:"extension_point"`
	Profile        string             `json:"profile"`
	Status         string             `json:"status"`
	Queue          string             `json:"queue"`
	State          string             `json:"state"`
	Count          float64            `json:"count"`
	Duration       float64            `json:"duration_seconds"`
	Value          float64            `json:"value"`
	Resources      map[string]float64 `json:"resources"`
}

func counter(name string, labels ...string) *prometheus.CounterVec {
	return promauto.NewCounterVec(prometheus.CounterOpts{Name: name}, append(labels, "cluster"))
}

func histogram(name string, labels ...string) *prometheus.HistogramVec {
	options := prometheus.HistogramOpts{Name: name, Buckets: prometheus.ExponentialBuckets(0.001, 2, 15)}
	return promauto.NewHistogramVec(options, append(labels, "cluster"))
}

var (
	karmadaAttempts = counter("karmada_scheduler_schedule_attempts_total", "result", "schedule_type")
	karmadaSeconds  = histogram("karmada_scheduler_e2e_scheduling_duration_seconds", "result", "schedule_type")
	karmadaSteps    = histogram("karmada_scheduler_scheduling_algorithm_duration_seconds", "schedule_step")
	karmadaQueued   = counter("karmada_scheduler_queue_incoming_bindings_total", "event")
	syncs           = counter("job_controller_job_syncs_total", "completion_mode", "result", "action")
	syncSeconds     = histogram("job_controller_job_sync_duration_seconds", "completion_mode", "result", "action")
	finished        = counter("job_controller_job_finished_total", "completion_mode", "result")
	finishedWhy     = counter("job_controller_jobs_finished_total", "completion_mode", "result", "reason")
	podsFinished    = counter("job_controller_job_pods_finished_total", "completion_mode", "result")
	finalizers      = counter("job_controller_terminated_pods_tracking_finalizer_total", "event")
	received        = counter("mesos_offers_received", "hostname")
	acquired        = counter("mesos_offers_acquired", "hostname")
	released        = counter("mesos_offers_released", "hostname")
	declined        = counter("mesos_offers_declined", "hostname", "reason")
	evaluations     = counter("scheduler_plugin_evaluation_total", "plugin", "extension_point", "profile")
	attempts        = counter("scheduler_schedule_attempts_total", "result", "profile")
	attemptSeconds  = histogram("scheduler_scheduling_attempt_duration_seconds", "result", "profile")
	queueResources  = promauto.NewGaugeVec(
		prometheus.GaugeOpts{Name: "yunikorn_queue_resource"}, []string{"queue", "state", "resource", "cluster"})
)

func count(e *event) {
	switch e.Type {
	case "karmada.schedule_attempt":
		karmadaAttempts.WithLabelValues(e.Result, e.ScheduleType, e.Cluster).Inc()
		karmadaSeconds.WithLabelValues(e.Result, e.ScheduleType, e.Cluster).Observe(e.Duration)
	case "karmada.schedule_step":
		karmadaSteps.WithLabelValues(e.ScheduleStep, e.Cluster).Observe(e.Duration)
	case "karmada.binding_queued":
		karmadaQueued.WithLabelValues(e.Event, e.Cluster).Add(e.Count)
	case "job.synced":
		syncs.WithLabelValues(e.CompletionMode, e.Result, e.Action, e.Cluster).Inc()
		syncSeconds.WithLabelValues(e.CompletionMode, e.Result, e.Action, e.Cluster).Observe(e.Duration)
	case "job.finished":
		finished.WithLabelValues(e.CompletionMode, e.Result, e.Cluster).Add(e.Count)
		finishedWhy.WithLabelValues(e.CompletionMode, e.Result, e.Reason, e.Cluster).Add(e.Count)
	case "job.pods_finished":
		podsFinished.WithLabelValues(e.CompletionMode, e.Result, e.Cluster).Add(e.Count)
	case "job.tracking_finalizer":
		finalizers.WithLabelValues(e.Event, e.Cluster).Add(e.Count)
	case "mesos.offer_received":
		received.WithLabelValues(e.Hostname, e.Cluster).Add(e.Count)
	case "mesos.offer_acquired":
		acquired.WithLabelValues(e.Hostname, e.Cluster).Add(e.Count)
	case "mesos.offer_released":
		released.WithLabelValues(e.Hostname, e.Cluster).Add(e.Count)
	case "mesos.offer_declined":
		declined.WithLabelValues(e.Hostname, e.Reason, e.Cluster).Add(e.Count)
	case "scheduler.plugin_evaluated":
		if e.Status != "Skip" {
			evaluations.WithLabelValues(e.Plugin, e.ExtensionPoint, e.Profile, e.Cluster).Add(e.Count)
		}
	case "scheduler.attempt":
		attempts.WithLabelValues(e.Result, e.Profile, e.Cluster).Inc()
		attemptSeconds.WithLabelValues(e.Result, e.Profile, e.Cluster).Observe(e.Duration)
	case "yunikorn.queue_resources":
		for resource, amount := range e.Resources {
			queueResources.WithLabelValues(e.Queue, e.State, resource, e.Cluster).Set(amount)
		}
	case "yunikorn.queue_max_running_apps":
		queueResources.WithLabelValues(e.Queue, "maxRunningApps", "apps", e.Cluster).Set(e.Value)
	}
}

// The example of docs/publishing-go.md.
package main

import (
	"log"
	"time"

	"schedmetrics/publish"
)

func main() {
	events, err := publish.New(publish.Config{Cluster: "prod"})
	if err != nil {
		log.Fatal(err)
	}
	defer events.Close(5 * time.Second)

	events.Publish(publish.MesosOfferReceived{Hostname: "n1", Count: publish.Some(3)})
	events.Publish(publish.SchedulerPendingPods{Queue: "active", Value: 7})
	events.Publish(publish.Custom{Value: map[string]any{"kind": "TaskStarted", "wait_seconds": 1.5}})

	sync := publish.JobSynced{CompletionMode: "Indexed", Action: "tracking", Result: "error"}
	defer events.Time(&sync)()
	// The work goes here.
	sync.Result = "success"
}

// Command exercise is the Go half of the tests that run both publishers against real brokers.
// tests/publish/exercise.py does the same in Python, and describes the commands.
package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"schedmetrics/publish"
)

func main() {
	events, err := publish.New(publish.Config{})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	number := 0
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var command string
		var amount int
		_, _ = fmt.Sscan(lines.Text(), &command, &amount)
		switch command {
		case "publish":
			for range amount {
				number++
				events.Publish(publish.SchedulerPodAttempts{Attempts: float64(number)})
				events.Publish(publish.SchedulerPendingPods{Queue: "active", Value: float64(number)})
			}
		case "large":
			noise := make([]byte, amount/2)
			rand.Read(noise)
			events.Publish(publish.Custom{Value: map[string]string{"noise": hex.EncodeToString(noise)}})
		case "flush":
			ctx, cancel := context.WithTimeout(context.Background(), time.Duration(amount)*time.Second)
			_ = events.Flush(ctx)
			cancel()
		}
		stats, problem := events.Stats(), ""
		if stats.Problem != nil {
			problem = stats.Problem.Error()
		}
		_ = json.NewEncoder(os.Stdout).Encode(map[string]any{
			"delivered": stats.Delivered, "buffered": stats.Buffered, "dropped": stats.Dropped, "problem": problem,
		})
	}
	_ = events.Close(0)
}

package main

import (
	"bytes"
	"unsafe"

	"github.com/buger/jsonparser"
)

// decodeFast reads an event in one pass, with strings that point into the record. On these events it beat
// goccy/go-json, sonic, fastjson, segmentio/encoding and jsoniter.
func decodeFast(data []byte, e *event) error {
	return jsonparser.ObjectEach(data, func(key, value []byte, _ jsonparser.ValueType, _ int) (err error) {
		switch string(key) {
		case "type":
			e.Type, err = text(value)
		case "cluster":
			e.Cluster, err = text(value)
		case "result":
			e.Result, err = text(value)
		case "schedule_type":
			e.ScheduleType, err = text(value)
		case "schedule_step":
			e.ScheduleStep, err = text(value)
		case "event":
			e.Event, err = text(value)
		case "completion_mode":
			e.CompletionMode, err = text(value)
		case "action":
			e.Action, err = text(value)
		case "reason":
			e.Reason, err = text(value)
		case "hostname":
			e.Hostname, err = text(value)
		case "plugin":
			e.Plugin, err = text(value)
		case "extension_point":
			e.ExtensionPoint, err = text(value)
		case "profile":
			e.Profile, err = text(value)
		case "status":
			e.Status, err = text(value)
		case "queue":
			e.Queue, err = text(value)
		case "state":
			e.State, err = text(value)
		case "count":
			e.Count, err = jsonparser.ParseFloat(value)
		case "duration_seconds":
			e.Duration, err = jsonparser.ParseFloat(value)
		case "value":
			e.Value, err = jsonparser.ParseFloat(value)
		case "resources":
			e.Resources = map[string]float64{}
			err = jsonparser.ObjectEach(value, func(name, amount []byte, _ jsonparser.ValueType, _ int) (err error) {
				e.Resources[string(name)], err = jsonparser.ParseFloat(amount)
				return err
			})
		}
		return err
	})
}

func text(value []byte) (string, error) {
	if bytes.IndexByte(value, '\\') >= 0 {
		return jsonparser.ParseString(value)
	}
	return unsafe.String(unsafe.SliceData(value), len(value)), nil
}

package publish

import (
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// Event is one of the built-in events in this package, or a Custom.
type Event interface{ encode(*encoder) }

// Optional is a value that may be left out, where leaving it out does not mean zero.
type Optional[T any] struct {
	value T
	set   bool
}

// Some returns an Optional that holds value.
func Some[T any](value T) Optional[T] { return Optional[T]{value, true} }

// Custom is any other event: a value that encoding/json turns into an object.
// It gets the publisher's cluster unless it has one.
type Custom struct{ Value any }

type order int

const (
	unknown   order = iota // a team's own event
	increment              // only adds to counters and histograms
	reading                // sets or removes gauges
)

// encoder writes one event as JSON, and notes what its key depends on.
type encoder struct {
	json            []byte
	cluster, source string
	now             func() time.Time
	kind, id        string
	err             error
}

func (e *encoder) begin(kind string) {
	e.kind = kind
	e.json = appendString(append(e.json[:0], `{"type":`...), kind)
	if e.cluster != "" {
		e.text("cluster", e.cluster)
	}
}

// finish returns the record's value and key. pipeline/publish/routing.py follows the same rule for keys.
func (e *encoder) finish() (value, key []byte) {
	if orderOf[e.kind] != increment {
		key = []byte("cluster/" + strings.TrimSpace(e.cluster))
	} else if id := strings.TrimSpace(e.id); id != "" {
		key = []byte(id)
	}
	return append(append(make([]byte, 0, len(e.json)+1), e.json...), '}'), key
}

func (e *encoder) field(name string) []byte {
	return append(append(append(e.json, ',', '"'), name...), '"', ':')
}

func (e *encoder) text(name, value string) { e.json = appendString(e.field(name), value) }

func (e *encoder) number(name string, value float64) { e.json = appendNumber(e.field(name), value) }

func (e *encoder) count(name string, value int) {
	e.json = strconv.AppendInt(e.field(name), int64(value), 10)
}

// Duration.Seconds rounds twice, and 1.14 s would not be the number 1.14.
func (e *encoder) duration(name string, value time.Duration) { e.number(name, float64(value)/1e9) }

func (e *encoder) amounts(name string, values map[string]float64) {
	e.json = append(e.field(name), '{')
	separator := ""
	for key, value := range values {
		e.json = appendNumber(append(appendString(append(e.json, separator...), key), ':'), value)
		separator = ","
	}
	e.json = append(e.json, '}')
}

func (e *encoder) moment(value time.Time, optional bool) {
	if value.IsZero() && !optional {
		e.err = errors.New(e.kind + " needs a Time")
	} else if value.IsZero() {
		value = e.now()
	}
	e.number("time", seconds(value))
}

func (e *encoder) identify(id string) {
	if e.id = id; id != "" {
		e.text("id", id)
		if e.source != "" {
			e.text("source", e.source)
		}
	}
}

func (c Custom) encode(e *encoder) {
	var fields map[string]json.RawMessage
	data, err := json.Marshal(c.Value)
	if err == nil && (json.Unmarshal(data, &fields) != nil || fields == nil) {
		err = errors.New("expected a struct or a map")
	}
	if e.err = err; err != nil {
		return
	}
	e.kind, e.id = unquoted(fields["type"]), unquoted(fields["id"])
	if number, err := strconv.ParseFloat(string(fields["id"]), 64); err == nil {
		if e.id = string(fields["id"]); strings.ContainsAny(e.id, ".eE") {
			e.id = string(appendNumber(nil, number))
		}
	}
	if own, has := fields["cluster"]; has {
		e.cluster = unquoted(own)
	} else if e.cluster != "" {
		fields["cluster"] = appendString(nil, e.cluster)
	}
	if orderOf[e.kind] == reading && (fields["time"] == nil || string(fields["time"]) == "null") {
		fields["time"] = appendNumber(nil, seconds(e.now()))
	}
	if orderOf[e.kind] != unknown && e.source != "" && fields["id"] != nil && fields["source"] == nil {
		fields["source"] = appendString(nil, e.source)
	}
	if data, e.err = json.Marshal(fields); e.err == nil {
		e.json = data[:len(data)-1]
	}
}

// unquoted is empty for anything but a JSON string.
func unquoted(value json.RawMessage) (text string) {
	_ = json.Unmarshal(value, &text)
	return text
}

func seconds(moment time.Time) float64 { return float64(moment.UnixMicro()) / 1e6 }

func appendString(to []byte, text string) []byte {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			quoted, _ := json.Marshal(text)
			return append(to, quoted...)
		}
	}
	return append(append(append(to, '"'), text...), '"')
}

// JSON has no NaN. As null it is rejected by the service, which names the field.
func appendNumber(to []byte, value float64) []byte {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return append(to, "null"...)
	}
	return strconv.AppendFloat(to, value, 'f', -1, 64)
}

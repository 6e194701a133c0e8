import com.alibaba.fastjson2.JSON;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.TreeMap;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.ReadOnlyKeyValueStore;

/**
 * One store entry per series. The key is a family's number and its label values. The value is doubles: the total and,
 * for a histogram, the sum and the buckets, so a counter and its histogram cost one read and one write.
 */
public class Totals implements Processor<byte[], byte[], Void, Void> {
  static final String STORE = "totals";
  static final int BOUNDS = 15;

  public static class Event {
    public String type, cluster, result, schedule_type, schedule_step, event, completion_mode, action, reason;
    public String hostname, plugin, extension_point, profile, status, queue, state;
    public double count = 1, duration_seconds, value;
    public Map<String, Double> resources;
  }

  enum Family {
    KARMADA_ATTEMPTS("karmada_scheduler_schedule_attempts_total", "karmada_scheduler_e2e_scheduling_duration_seconds",
        "result", "schedule_type"),
    KARMADA_STEPS(null, "karmada_scheduler_scheduling_algorithm_duration_seconds", "schedule_step"),
    KARMADA_QUEUED("karmada_scheduler_queue_incoming_bindings_total", null, "event"),
    SYNCS("job_controller_job_syncs_total", "job_controller_job_sync_duration_seconds",
        "completion_mode", "result", "action"),
    FINISHED("job_controller_job_finished_total", null, "completion_mode", "result"),
    FINISHED_WHY("job_controller_jobs_finished_total", null, "completion_mode", "result", "reason"),
    PODS_FINISHED("job_controller_job_pods_finished_total", null, "completion_mode", "result"),
    FINALIZERS("job_controller_terminated_pods_tracking_finalizer_total", null, "event"),
    RECEIVED("mesos_offers_received", null, "hostname"),
    ACQUIRED("mesos_offers_acquired", null, "hostname"),
    RELEASED("mesos_offers_released", null, "hostname"),
    DECLINED("mesos_offers_declined", null, "hostname", "reason"),
    EVALUATIONS("scheduler_plugin_evaluation_total", null, "plugin", "extension_point", "profile"),
    ATTEMPTS("scheduler_schedule_attempts_total", "scheduler_scheduling_attempt_duration_seconds", "result", "profile"),
    QUEUE_RESOURCE("yunikorn_queue_resource", null, "queue", "state", "resource");

    final String total, histogram;
    final String[] labels;

    Family(String total, String histogram, String... labels) {
      this.total = total;
      this.histogram = histogram;
      this.labels = labels;
    }
  }

  private KeyValueStore<String, byte[]> store;

  @Override
  public void init(ProcessorContext<Void, Void> context) {
    store = context.getStateStore(STORE);
  }

  @Override
  public void process(Record<byte[], byte[]> record) {
    Event e = JSON.parseObject(record.value(), Event.class);
    switch (e.type) {
      case "karmada.schedule_attempt" -> add(Family.KARMADA_ATTEMPTS, e, e.result + '|' + e.schedule_type);
      case "karmada.schedule_step" -> add(Family.KARMADA_STEPS, e, e.schedule_step);
      case "karmada.binding_queued" -> add(Family.KARMADA_QUEUED, e, e.event);
      case "job.synced" -> add(Family.SYNCS, e, e.completion_mode + '|' + e.result + '|' + e.action);
      case "job.finished" -> {
        add(Family.FINISHED, e, e.completion_mode + '|' + e.result);
        add(Family.FINISHED_WHY, e, e.completion_mode + '|' + e.result + '|' + e.reason);
      }
      case "job.pods_finished" -> add(Family.PODS_FINISHED, e, e.completion_mode + '|' + e.result);
      case "job.tracking_finalizer" -> add(Family.FINALIZERS, e, e.event);
      case "mesos.offer_received" -> add(Family.RECEIVED, e, e.hostname);
      case "mesos.offer_acquired" -> add(Family.ACQUIRED, e, e.hostname);
      case "mesos.offer_released" -> add(Family.RELEASED, e, e.hostname);
      case "mesos.offer_declined" -> add(Family.DECLINED, e, e.hostname + '|' + e.reason);
      case "scheduler.plugin_evaluated" -> {
        if (!"Skip".equals(e.status)) {
          add(Family.EVALUATIONS, e, e.plugin + '|' + e.extension_point + '|' + e.profile);
        }
      }
      case "scheduler.attempt" -> add(Family.ATTEMPTS, e, e.result + '|' + e.profile);
      case "yunikorn.queue_resources" -> e.resources.forEach((resource, amount) -> set(e, e.state, resource, amount));
      case "yunikorn.queue_max_running_apps" -> set(e, "maxRunningApps", "apps", e.value);
      default -> { }
    }
  }

  private static String key(Family family, Event e, String values) {
    return family.ordinal() + "|" + e.cluster + '|' + values;
  }

  private void set(Event e, String state, String resource, double reading) {
    String key = key(Family.QUEUE_RESOURCE, e, e.queue + '|' + state + '|' + resource);
    store.put(key, ByteBuffer.allocate(8).putDouble(reading).array());
  }

  private void add(Family family, Event e, String values) {
    String key = key(family, e, values);
    byte[] old = store.get(key);
    var cells = ByteBuffer.wrap(old != null ? old.clone() : new byte[family.histogram == null ? 8 : 8 * (BOUNDS + 3)]);
    raise(cells, 0, e.count);
    if (family.histogram != null) {
      int bucket = 0;
      while (bucket < BOUNDS && e.duration_seconds > bound(bucket)) {
        bucket++;
      }
      raise(cells, 1, e.duration_seconds);
      raise(cells, 2 + bucket, 1);
    }
    store.put(key, cells.array());
  }

  private static void raise(ByteBuffer cells, int cell, double amount) {
    cells.putDouble(8 * cell, cells.getDouble(8 * cell) + amount);
  }

  private static double bound(int bucket) {
    return 0.001 * (1 << bucket);
  }

  static String exposition(ReadOnlyKeyValueStore<String, byte[]> tasks) {
    var sums = new TreeMap<String, double[]>();
    try (var entries = tasks.all()) {
      entries.forEachRemaining(entry -> {
        var cells = ByteBuffer.wrap(entry.value);
        double[] sum = sums.computeIfAbsent(entry.key, key -> new double[entry.value.length / 8]);
        for (int cell = 0; cell < sum.length; cell++) {
          sum[cell] += cells.getDouble();
        }
      });
    }
    var text = new StringBuilder();
    sums.forEach((key, cells) -> print(text, key.split("\\|"), cells));
    return text.toString();
  }

  private static void print(StringBuilder text, String[] key, double[] cells) {
    Family family = Family.values()[Integer.parseInt(key[0])];
    var labels = new StringBuilder("{cluster=\"" + key[1] + '"');
    for (int label = 0; label < family.labels.length; label++) {
      labels.append(',').append(family.labels[label]).append("=\"").append(key[label + 2]).append('"');
    }
    if (family.total != null) {
      text.append(family.total + labels + "} " + cells[0] + '\n');
    }
    if (family.histogram != null) {
      double below = 0;
      for (int bucket = 0; bucket <= BOUNDS; bucket++) {
        below += cells[2 + bucket];
        String bound = bucket < BOUNDS ? Double.toString(bound(bucket)) : "+Inf";
        text.append(family.histogram + "_bucket" + labels + ",le=\"" + bound + "\"} " + below + '\n');
      }
      text.append(family.histogram + "_sum" + labels + "} " + cells[1] + '\n');
      text.append(family.histogram + "_count" + labels + "} " + below + '\n');
    }
  }
}

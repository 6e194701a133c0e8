import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.OutputStream;
import java.net.InetSocketAddress;
import java.util.Properties;
import java.util.zip.GZIPOutputStream;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.InvalidStateStoreException;
import org.apache.kafka.streams.state.QueryableStoreTypes;
import org.apache.kafka.streams.state.Stores;

/**
 * Kafka Streams with exactly-once and a state store. Takes BROKER TOPIC PORT FOLDER.
 *
 * <p>Each task keeps its partition's totals and a scrape adds them up, which saves a repartition topic. The store is
 * in memory behind the record cache, so the changelog gets one record per series per commit.
 */
public class Peer {
  public static void main(String[] arguments) throws IOException {
    var settings = new Properties();
    settings.put("bootstrap.servers", arguments[0]);
    settings.put("application.id", arguments[1]);
    settings.put("state.dir", arguments[3]);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("commit.interval.ms", 1000);
    settings.put("statestore.cache.max.bytes", 64 << 20);
    settings.put("main.consumer.group.instance.id", "peer");
    settings.put("producer.compression.type", "lz4");

    var store = Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore(Totals.STORE), Serdes.String(), Serdes.ByteArray());
    var bytes = Serdes.ByteArray().deserializer();
    var topology = new Topology()
        .addSource("events", bytes, bytes, arguments[1])
        .addProcessor("count", Totals::new, "events")
        .addStateStore(store.withCachingEnabled(), "count");
    var streams = new KafkaStreams(topology, settings);
    streams.start();

    var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[2])), 0);
    server.createContext("/metrics", exchange -> scrape(streams, exchange));
    server.start();
  }

  static void scrape(KafkaStreams streams, HttpExchange exchange) throws IOException {
    String text;
    try {
      text = Totals.exposition(streams.store(
          StoreQueryParameters.fromNameAndType(Totals.STORE, QueryableStoreTypes.<String, byte[]>keyValueStore())));
    } catch (InvalidStateStoreException restoring) {
      exchange.sendResponseHeaders(503, -1);
      exchange.close();
      return;
    }
    boolean gzip = "gzip".equals(exchange.getRequestHeaders().getFirst("Accept-Encoding"));
    if (gzip) {
      exchange.getResponseHeaders().set("Content-Encoding", "gzip");
    }
    exchange.sendResponseHeaders(200, 0);
    try (OutputStream body = gzip ? new GZIPOutputStream(exchange.getResponseBody()) : exchange.getResponseBody()) {
      body.write(text.getBytes(UTF_8));
    }
  }
}

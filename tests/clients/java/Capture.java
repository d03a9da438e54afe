import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.util.Properties;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Runs Debezium with the settings given as key=value, and sends its messages to the broker named first. */
public class Capture {
    public static void main(String[] arguments) throws Exception {
        var broker = new Properties();
        broker.setProperty("bootstrap.servers", arguments[0]);
        var producer = new KafkaProducer<>(broker, new StringSerializer(), new StringSerializer());
        var settings = new Properties();
        for (int index = 1; index < arguments.length; index++) {
            String[] pair = arguments[index].split("=", 2);
            settings.setProperty(pair[0], pair[1]);
        }
        DebeziumEngine.ChangeConsumer<ChangeEvent<String, String>> forward = (events, committer) -> {
            for (var event : events) {
                producer.send(new ProducerRecord<>(event.destination(), event.key(), event.value()));
                committer.markProcessed(event);
            }
            producer.flush();
            committer.markBatchFinished();
        };
        DebeziumEngine.create(Json.class).using(settings).notifying(forward).build().run();
    }
}

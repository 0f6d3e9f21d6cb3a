import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;

/** Runs Debezium's engine from a file of properties, and discards the changes. */
void main(String[] arguments) throws Exception {
    var properties = new Properties();
    properties.load(new FileReader(arguments[0]));
    DebeziumEngine.create(Json.class).using(properties).notifying(_ -> {}).build().run();
}

import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;

/** A real JMS client. Reads "COMMAND URL QUEUE [ARGUMENT]", split by tabs; answers, then ".". */
public class Jms {
    static final String WORDS = "\u017elu\u0165 \u65e5\u672c\u8a9e";
    // The client itself garbles an emoji or a NUL in a map or a property, so those get WORDS.
    static final String TEXT = WORDS + " \ud83d\ude00 \u0000 end";
    static final long LIFE = 600_000, PATIENCE = 30_000;
    static final Map<String, ActiveMQConnection> connections = new HashMap<>();
    static final Map<String, MessageConsumer> waiting = new HashMap<>();
    static final PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);

    public static void main(String[] arguments) throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = in.readLine()) != null; out.println(".")) {
            try {
                run(line.split("\t"));
            } catch (Exception error) {
                out.println("! " + error);
            }
        }
        System.exit(0);
    }

    static void run(String[] words) throws Exception {
        if (words[0].equals("disconnect")) {
            var open = List.copyOf(connections.values());
            connections.clear();
            for (var connection : open) {
                if (!connection.isTransportFailed()) connection.close();
            }
            return;
        }
        var connection = connect(words[1]);
        var session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        var queue = session.createQueue(words[2]);
        switch (words[0]) {
            case "send" -> {
                for (var name : words[3].split(",")) {
                    connection.setUseCompression(name.startsWith("compressed-"));
                    var message = specimen(session, name.replace("compressed-", ""));
                    message.setStringProperty("specimen", name);
                    int mode = name.equals("transient")
                        ? DeliveryMode.NON_PERSISTENT : DeliveryMode.PERSISTENT;
                    session.createProducer(queue).send(message, mode, 7, LIFE);
                    out.println(describe(message));
                }
                connection.setUseCompression(false);
            }
            case "receive" -> {
                var consumer = session.createConsumer(queue, words.length > 4 ? words[4] : null);
                for (int left = Integer.parseInt(words[3]); left > 0; left--) {
                    out.println(describe(next(consumer)));
                }
            }
            case "subscribe" -> {
                session.createConsumer(queue);
                return;
            }
            case "ask" -> {
                var request = session.createTextMessage("question");
                Destination replies = words.length > 3
                    ? session.createQueue(words[3]) : session.createTemporaryQueue();
                request.setJMSReplyTo(replies);
                session.createProducer(queue).send(request);
                var selector = "JMSCorrelationID = '" + request.getJMSMessageID() + "'";
                waiting.put(words[2], session.createConsumer(replies, selector));
                return;
            }
            case "serve" -> {
                var request = next(session.createConsumer(queue));
                var reply = session.createMapMessage();
                reply.setInt("answer", 42);
                reply.setJMSCorrelationID(request.getJMSMessageID());
                session.createProducer(request.getJMSReplyTo()).send(reply);
            }
            case "answer" -> out.println(body(next(waiting.remove(words[2]))));
            default -> throw new IllegalArgumentException(words[0]);
        }
        session.close();
    }

    static ActiveMQConnection connect(String url) throws JMSException {
        if (!connections.containsKey(url)) {
            var factory = new ActiveMQConnectionFactory(url);
            factory.setTrustedPackages(List.of("java.util", "java.lang"));
            factory.setAlwaysSyncSend(true);
            factory.setWatchTopicAdvisories(false);
            var connection = (ActiveMQConnection) factory.createConnection();
            connection.start();
            connections.put(url, connection);
        }
        return connections.get(url);
    }

    static Message next(MessageConsumer consumer) throws JMSException {
        return Objects.requireNonNull(consumer.receive(PATIENCE), "no message came");
    }

    static Message specimen(Session session, String name) throws JMSException {
        var all = new byte[256];
        for (int i = 0; i < all.length; i++) all[i] = (byte) i;
        switch (name) {
            case "bare": return session.createMessage();
            case "null-text": return session.createTextMessage();
            case "empty-text": return session.createTextMessage("");
            case "empty-bytes": return session.createBytesMessage();
            case "object": return session.createObjectMessage(new ArrayList<>(List.of(1, TEXT)));
            case "bytes": {
                var message = session.createBytesMessage();
                message.writeBytes(all);
                return message;
            }
            case "map": {
                var message = session.createMapMessage();
                message.setBytes("bytes", all);
                message.setChar("char", '\u017e');
                message.setLong("long", Long.MIN_VALUE);
                message.setString("text", WORDS);
                return message;
            }
            case "stream": {
                var message = session.createStreamMessage();
                message.writeFloat(1.5f);
                message.writeString(TEXT);
                message.writeBytes(all);
                return message;
            }
        }
        var message = session.createTextMessage(TEXT);
        switch (name) {
            case "text", "transient" -> {}
            case "grouped" -> message.setStringProperty("JMSXGroupID", "customer-1");
            case "number" -> message.setIntProperty("n", 42);
            case "headers" -> {
                message.setJMSCorrelationID("id: \u017e\\\n");
                message.setJMSType("order");
                message.setJMSReplyTo(session.createTopic("answers"));
                message.setStringProperty("region", " e:u\r\n");
            }
            case "properties" -> {
                message.setBooleanProperty("boolean", true);
                message.setByteProperty("byte", (byte) -1);
                message.setShortProperty("short", (short) -2);
                message.setIntProperty("int", 3);
                message.setLongProperty("long", 4);
                message.setFloatProperty("float", 0.1f);
                message.setDoubleProperty("double", Double.NaN);
                message.setStringProperty("string", WORDS);
                message.setStringProperty("long_string", WORDS.repeat(5000));
                message.setStringProperty("nothing", null);
                message.setObjectProperty("list", new ArrayList<>(List.of(1L, 'c')));
                message.setObjectProperty("map", new HashMap<>(Map.of("inner", 2.5)));
            }
            default -> throw new IllegalArgumentException(name);
        }
        return message;
    }

    /** One line of "key=value", split by tabs. Every value shows its class. */
    static String describe(Message message) throws JMSException {
        var fields = new TreeMap<String, String>();
        fields.put("class", message.getClass().getSimpleName());
        fields.put("body", body(message));
        fields.put("correlation", show(message.getJMSCorrelationID()));
        fields.put("type", show(message.getJMSType()));
        fields.put("reply", show(message.getJMSReplyTo()));
        fields.put("mode", "" + message.getJMSDeliveryMode());
        fields.put("priority", "" + message.getJMSPriority());
        fields.put("timestamp", "" + message.getJMSTimestamp());
        fields.put("expires", "" + message.getJMSExpiration());
        fields.put("deliveries", "" + message.getIntProperty("JMSXDeliveryCount"));
        for (var names = message.getPropertyNames(); names.hasMoreElements(); ) {
            var name = (String) names.nextElement();
            fields.put("." + name, show(message.getObjectProperty(name)));
        }
        fields.remove(".JMSXDeliveryCount");
        var line = new StringJoiner("\t");
        fields.forEach((key, value) -> line.add(key + "=" + value));
        return line.toString();
    }

    static String body(Message message) throws JMSException {
        var parts = new ArrayList<String>();
        if (message instanceof TextMessage text) {
            parts.add(show(text.getText()));
        } else if (message instanceof ObjectMessage object) {
            parts.add(show(object.getObject()));
        } else if (message instanceof BytesMessage bytes) {
            bytes.reset();
            var content = new byte[(int) bytes.getBodyLength()];
            if (content.length > 0) bytes.readBytes(content);
            parts.add(show(content));
        } else if (message instanceof MapMessage map) {
            for (var names = map.getMapNames(); names.hasMoreElements(); ) {
                var name = (String) names.nextElement();
                parts.add(name + " " + show(map.getObject(name)));
            }
            Collections.sort(parts);
        } else if (message instanceof StreamMessage stream) {
            stream.reset();
            try {
                while (true) parts.add(show(stream.readObject()));
            } catch (MessageEOFException end) {
                parts.add("end");
            }
        }
        return String.join(", ", parts);
    }

    static String show(Object value) {
        if (value == null) return "null";
        var text = value instanceof byte[] bytes ? HexFormat.of().formatHex(bytes) : "" + value;
        var shown = new StringBuilder(value.getClass().getSimpleName()).append(':');
        text.chars().forEach(c -> shown.append(c < 32 || c > 126 ? "<" + c + ">" : (char) c));
        return shown.toString();
    }
}

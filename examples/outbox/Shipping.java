// Picks one finished order out of the queue with an ordinary selector, and prints it.
//
//   java -cp '/usr/share/activemq/lib/*' Shipping.java tcp://localhost:61616

import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;

public class Shipping {
    public static void main(String[] arguments) throws JMSException {
        Connection connection = new ActiveMQConnectionFactory(arguments[0]).createConnection();
        try {
            connection.start();
            Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            String selector = "ce_type LIKE 'PRODUCTION.%.FINISHED' AND ce_source = '/production'";
            TextMessage message = (TextMessage) session.createConsumer(session.createQueue("production"), selector).receive();

            PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
            out.println(message.getStringProperty("ce_id"));
            out.println(message.getStringProperty("ce_dataschema"));
            out.println(message.getJMSCorrelationID());
            out.println(message.getJMSReplyTo());
            out.println(message.getText());
        } finally {
            connection.close();
        }
    }
}

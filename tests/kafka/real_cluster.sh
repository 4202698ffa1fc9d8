#!/bin/sh
# Starts a throwaway Apache Kafka on loopback, in Docker, for: TEST_KAFKA_BOOTSTRAP=127.0.0.1:9092 make test-brokers
set -eu
docker run --detach --rm --name laneway-kafka --network host --entrypoint sh apache/kafka:4.1.0 -ec '
cat >/tmp/server.properties <<END
node.id=1
process.roles=broker,controller
controller.quorum.voters=1@127.0.0.1:9093
controller.listener.names=CONTROLLER
listeners=SASL_PLAINTEXT://127.0.0.1:9092,CONTROLLER://127.0.0.1:9093
advertised.listeners=SASL_PLAINTEXT://127.0.0.1:9092
listener.security.protocol.map=SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
security.inter.broker.protocol=SASL_PLAINTEXT
sasl.enabled.mechanisms=SCRAM-SHA-512
sasl.mechanism.inter.broker.protocol=SCRAM-SHA-512
listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule \
  required username="admin" password="admin";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:admin;User:ANONYMOUS
offsets.topic.replication.factor=1
group.initial.rebalance.delay.ms=0
log.dirs=/tmp/data
END
cd /opt/kafka/bin
./kafka-storage.sh format --config /tmp/server.properties --cluster-id "$(./kafka-storage.sh random-uuid)" \
  --add-scram "SCRAM-SHA-512=[name=admin,password=admin]"
exec ./kafka-server-start.sh /tmp/server.properties'
timeout 120 sh -c 'until docker logs laneway-kafka 2>&1 | grep -q "Kafka Server started"; do sleep 1; done'

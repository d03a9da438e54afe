#!/usr/bin/env bash
# Runs one Kafka node on loopback, with its data in the current folder. Later settings win.
set -euo pipefail

port=${1:?usage: kafka.sh PORT CONTROLLER_PORT [KEY=VALUE]...}
controller=$2
shift 2
printf '%s\n' process.roles=broker,controller node.id=1 log.dirs=data auto.create.topics.enable=false \
    "listeners=PLAINTEXT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$controller" \
    listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT \
    controller.listener.names=CONTROLLER "controller.quorum.voters=1@127.0.0.1:$controller" \
    {offsets.topic,transaction.state.log}.{replication.factor,num.partitions}=1 transaction.state.log.min.isr=1 \
    log.cleaner.dedupe.buffer.size=4194304 broker.session.timeout.ms=2000 broker.heartbeat.interval.ms=300 \
    "$@" >kafka.properties

java=(java -Xmx768m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp "$(bash "$(dirname "$0")/test-tool.sh" kafka)/*")
[[ -d data ]] || "${java[@]}" kafka.tools.StorageTool format -t AAAAAAAAAAAAAAAAAAAAAg -c kafka.properties
exec "${java[@]}" kafka.Kafka kafka.properties

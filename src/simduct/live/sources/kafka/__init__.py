"""Reads Kafka topics. Its modules need `confluent_kafka`, so they are imported only on demand.

Only `topic.open_topic` is used from outside; start there. `brokers` holds the blocking requests.
"""

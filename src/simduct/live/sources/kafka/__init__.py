"""Reads Kafka topics. Its modules need `confluent_kafka`, so they are imported only on demand.

Only `topic.open_topic` is used from outside; start there. `brokers` holds the blocking requests,
`messages` decodes what arrives, and `identity` notices a topic that was created again.
"""

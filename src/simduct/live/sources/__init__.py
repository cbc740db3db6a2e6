"""Where events come from: files, Kafka, or a function that generates them."""

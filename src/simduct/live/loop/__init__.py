"""The durable loop, which commits a batch of decisions at a time, and sends their orders."""

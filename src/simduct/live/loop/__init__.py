"""The durable loop, which decides on a batch of events, commits it, and sends its orders.

Other packages use `running`, which sets the loop up. Start reading at `batches`.
"""

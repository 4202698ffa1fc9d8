"""The runtime `lambda`: a function for each group, which Lambda hands batches from the queue."""

"""The worker process.

`core` owns each job's life, and has no I/O: the simulator drives it too. It asks `polling` what to receive, `gates`
and `picking` what may start, and `leases` what to tell the broker. Each lane's jobs are in its `buffer`. `shell` drives
the core with threads and a real broker, and `main` puts the process together. `child` is the process of an
isolated job.
"""

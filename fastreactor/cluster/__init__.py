"""Worker processes, and groups that span processes and machines. docs/scaling.md is the manual."""

from fastreactor.cluster.redis_backplane import RedisBackplane
from fastreactor.cluster.worker import total_stats, worker_number

__all__ = ["RedisBackplane", "total_stats", "worker_number"]

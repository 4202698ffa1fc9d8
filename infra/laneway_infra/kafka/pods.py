"""Kafka from Kubernetes: a user for each group, and scaling on the probe's figures."""

from laneway_infra.contracts import ForPods, PodIdentity, ScalerIdentity, ServiceAccount, Trigger
from laneway_infra.kafka.queues import Topics


class KafkaForPods(ForPods[None, Topics]):
    def workers(self, group: str, account: ServiceAccount) -> PodIdentity:
        key = self.context.stack.lane(group).resource_name
        return PodIdentity(self.queues.identity(key, [group], None, self.unique_name))

    def scaler(self, keda: ServiceAccount) -> ScalerIdentity:
        return ScalerIdentity()

    def backlog(self, lane: str) -> Trigger:
        """KEDA's own trigger reads the lag, so one slow job would count as all that have finished behind it.

        Retries that wait add no worker, but they keep one awake.
        """
        messages, retries = (self.queues.series(figure, lane) for figure in ("messages", "retries"))
        query = f"max({messages}) + clamp_max(max({retries}), 1)"
        return Trigger("prometheus", {"query": query, "threshold": "1", "ignoreNullValues": "false"})

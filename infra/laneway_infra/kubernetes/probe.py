"""The probe of a broker that has no cloud to run it in."""

import pulumi_kubernetes as k8s
from pulumi import ComponentResource, Resource, ResourceOptions

from laneway_infra.kubernetes.place import Place


class Probe(ComponentResource):
    def __init__(self, name: str, pod: k8s.core.v1.PodSpecArgs, place: Place, parent: Resource, user: Resource) -> None:
        super().__init__("laneway:kubernetes:Probe", name, None, ResourceOptions(parent=parent))
        k8s.apps.v1.Deployment(
            name,
            metadata=place.metadata(),
            spec=k8s.apps.v1.DeploymentSpecArgs(
                replicas=1,
                selector=k8s.meta.v1.LabelSelectorArgs(match_labels=place.selector),
                template=place.pods(pod, {}),
            ),
            opts=ResourceOptions(parent=self, depends_on=[user]),
        )
        place.scrape(name, self)
        self.register_outputs({})

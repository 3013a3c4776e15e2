"""What a platform team sets on pods, and what every runner must then make of it."""

ZONE = {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
TERM = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["ml"]}]}
AFFINITY = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [TERM]}}}
HOST = {"ip": "192.0.2.1", "hostnames": ["warehouse"]}
SETTINGS = {
    "annotations": {"cost/centre": "4711"},
    "priority_class": "batch",
    "affinity": AFFINITY,
    "topology_spread": [ZONE],
    "volumes": [{"name": "certs", "mountPath": "/certs", "readOnly": True, "configMap": {"name": "ca"}}],
    "security_context": {"runAsUser": 1000650000, "fsGroup": None},
    "patch": {
        "metadata": {"labels": {"app.kubernetes.io/part-of": "forged", "team": "risk"}},
        "spec": {"hostAliases": [HOST]},
        "container": {"env": [{"name": "SSL_CERT_DIR", "value": "/certs"}]},
    },
}


def assert_applied(pod, container):
    metadata, spec = pod["metadata"], pod["spec"]
    assert metadata["annotations"]["cost/centre"] == "4711" and metadata["labels"]["team"] == "risk"
    assert metadata["labels"]["app.kubernetes.io/part-of"] != "forged"
    found = [spec[key] for key in ("priorityClassName", "affinity", "topologySpreadConstraints", "hostAliases")]
    assert found == ["batch", AFFINITY, [ZONE], [HOST]]
    security = spec["securityContext"]
    assert (security["runAsUser"], security["runAsNonRoot"], "fsGroup" in security) == (1000650000, True, False)
    assert isinstance(security["runAsUser"], int)
    assert spec["volumes"][1:].count({"name": "certs", "configMap": {"name": "ca"}}) == 1
    assert {"name": "certs", "mountPath": "/certs", "readOnly": True} in container["volumeMounts"][1:]
    assert {"name": "SSL_CERT_DIR", "value": "/certs"} in container["env"][1:]
    assert container["resources"]["requests"].keys() == {"cpu", "memory"}

# Limits for every run that mounts this file. A pod reads it once, when its run starts.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gepa-stoppers-house
  namespace: gepa
data:
  house.toml: |
    [stop]
    # US dollars for one run, over all of its pods.
    max_cost = 50
    # The whole team's limit, which `gepa-stoppers budget set research` stores.
    redis_budget = "research"
    k8s_configmap = { in_cluster_only = true }
    k8s_pod = { in_cluster_only = true, grace = "10s" }
    k8s_node = { in_cluster_only = true, grace = "10s" }
    k8s_job = { in_cluster_only = true, margin = "1m" }

    [observe]
    k8s_events = { in_cluster_only = true }
